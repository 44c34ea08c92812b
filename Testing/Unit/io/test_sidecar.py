import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from Unit.io import phantom as ph

from spinscout.cest.series import Saturation
from spinscout.errors import InputError
from spinscout.io.images.sidecar import build_sidecar, parse_saturation, read_sidecar


@pytest.fixture
def read_saturation(tmp_path):
    def read(text, encoding="utf-8"):
        ph.write_nifti(tmp_path / "a.nii.gz", ph.build_phantom(3))
        (tmp_path / "A.JSON").write_bytes(text.encode(encoding))
        return ph.open_scan(tmp_path / "a.nii.gz").load_series().saturation

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        '{"OffsetsPpm": [-3.5, 0, 3.5],\r\n"SaturationB1uT": 1.5, "Normalized": true, "Note": "1.5 µT"}',
        '{"offsets_ppm": [["-3,5"], ["0"], ["3.5"]], "saturation_b1_ut": [1.5], "Normalised": "Yes"}',
    ],
)
def test_sidecar_is_independent_of_key_style_and_encoding(read_saturation, text, encoding):
    saturation = read_saturation(text, encoding)
    assert (saturation.offsets_ppm.tolist(), saturation.b1_ut[2], saturation.normalized) == ([-3.5, 0, 3.5], 1.5, True)


def test_unsaturated_frame_requires_no_offset(read_saturation):
    saturation = read_saturation('{"OffsetsPpm": [null, 1, 2], "SaturationB1uT": [0, 1, 1]}')
    assert saturation.is_reference.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"OffsetsPpm": [1, 2]}', "2 values for 3 frames"),
        ('{"OffsetsPpm": [1, null, 2]}', "has a missing value"),
        ('{"OffsetsPpm": [1, "n/a", 2]}', "'n/a', not a number"),
        ('{"OffsetsPpm": [1, 2, 3],\n}', "is not valid JSON"),
        ("[1, 2, 3]", "not a JSON object"),
        ('{"OffsetsPpm": [1, 2, 3], "SaturationTimeS": 2000}', "in seconds"),
        ('{"OffsetsPpm": [1, 2, 3], "MagneticFieldStrength": 300}', "in tesla"),
        ('{"OffsetsPpm": [1, 2, 3], "SaturationB1uT": -1}', "is -1, outside 0 to 50"),
        ('{"OffsetsPpm": [1, 2, 3], "Normalized": "maybe"}', "true or false"),
    ],
)
def test_invalid_sidecar_is_rejected(read_saturation, text, cause):
    with pytest.raises(InputError, match=rf"(?i:a\.json): .*{cause}"):
        read_saturation(text)


@given(
    frames=st.lists(st.tuples(st.floats(-100, 100), st.sampled_from([0, 0.7, 2, np.nan])), min_size=1, max_size=20),
    time_s=st.none() | st.floats(0.001, 10),
    normalized=st.booleans(),
)
def test_saturation_round_trips(tmp_path, frames, time_s, normalized):
    written = Saturation(*np.transpose(frames), time_s, 7.0, normalized=normalized)
    (tmp_path / "a.json").write_text(json.dumps(build_sidecar(written), allow_nan=False))
    read = parse_saturation(read_sidecar(tmp_path / "a.json"), len(frames))
    np.testing.assert_allclose(np.transpose([read.offsets_ppm, read.b1_ut]), frames, atol=1e-6)
    assert (read.time_s, read.field_t, read.normalized) == (pytest.approx(time_s, abs=1e-6), 7, normalized)
