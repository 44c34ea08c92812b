import json

import numpy as np
import pytest
from Unit.io import phantom as ph

from spinscout.errors import InputError
from spinscout.io.exam.companions import add_companion
from spinscout.io.exam.selection import open_scan_selection
from spinscout.io.scan import Role
from spinscout.settings import ReadSettings


@pytest.mark.parametrize("enhanced", [False, True])
def test_hz_offsets_are_converted_with_scan_carrier_frequency(tmp_path, enhanced):
    offset_path = ph.write_offset_list(tmp_path / "a.txt", ph.OFFSETS_HZ, "Hz")
    scan = ph.open_scan(ph.write_dicom(tmp_path / "d", enhanced=enhanced), offsets=offset_path, field_strength=9.4)
    np.testing.assert_allclose(scan.saturation.offsets_ppm, ph.OFFSETS_PPM)


def test_field_strength_option_overrides_nominal_field(tmp_path):
    offset_path = ph.write_offset_list(tmp_path / "a.txt", ph.OFFSETS_PPM * 123.2, "Hz")
    with pytest.raises(InputError, match=r"a\.txt: .* --field-strength"):
        ph.open_scan(ph.write_nifti(tmp_path / "a.nii"), offsets=offset_path)
    scan = ph.open_scan(
        ph.write_nifti(tmp_path / "a.nii", MagneticFieldStrength=3), offsets=offset_path, field_strength=2.8935
    )
    np.testing.assert_allclose(scan.saturation.offsets_ppm, ph.OFFSETS_PPM, rtol=1e-4)
    with pytest.raises(InputError, match="300 is not a field strength in tesla"):
        ph.open_scan(tmp_path / "a.nii", offsets=offset_path, field_strength=300)


def test_offset_count_must_match_frame_count(tmp_path):
    with pytest.raises(InputError, match=r"lists 3 offsets, but .* has 6 frames"):
        ph.open_scan(ph.write_nifti(tmp_path / "a.nii"), offsets=ph.write_offset_list(tmp_path / "a.txt", [-1, 0, 1]))


def test_offset_list_overrides_only_sidecar_offsets(tmp_path):
    path = ph.write_nifti(tmp_path / "a.nii", OffsetsPpm=[1, 2], SaturationB1uT=2, Normalized=True)
    saturation = ph.open_scan(path, offsets=ph.write_offset_list(tmp_path / "a.txt")).load_series().saturation
    assert (saturation.offsets_ppm.tolist(), saturation.b1_ut[0], saturation.normalized) == (
        ph.OFFSETS_PPM.tolist(),
        2,
        True,
    )


def test_sidecar_as_offset_list_provides_b1_and_time(tmp_path):
    fields = {"OffsetsPpm": ph.OFFSETS_PPM.tolist(), "SaturationB1uT": 2, "SaturationTimeS": 3}
    (tmp_path / "a.json").write_text(json.dumps(fields))
    saturation = ph.open_scan(ph.write_dicom(tmp_path / "d"), offsets=str(tmp_path / "a.json")).saturation
    assert (saturation.offsets_ppm[1], saturation.b1_ut[1], saturation.time_s) == (3.5, 2, 3)


def test_offset_list_spans_single_frame_dicom_series(tmp_path):
    for number in range(8, 14):
        ph.write_dicom(tmp_path / "d", ph.build_phantom(1, 1), series=number)
    selection = open_scan_selection([tmp_path / "d"], ReadSettings(offsets=ph.write_offset_list(tmp_path / "a.txt")))
    offsets_by_series = {int(scan.name): scan.saturation.offsets_ppm[0] for scan in selection.cest}
    assert offsets_by_series == dict(zip(range(9, 14), ph.OFFSETS_PPM[1:], strict=True))
    assert add_companion(selection, Role.M0, None).companions["m0"].name == "8"
