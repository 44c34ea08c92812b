import json

import pytest

from spinscout.errors import InputError
from spinscout.io.exam.pools import read_pools

WATER = {"amplitude": [0.9, 0, 1], "fwhm_ppm": [1.4, 0.1, 10], "center_ppm": [0, -1, 1]}


def test_pools_are_read_with_their_bounds(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"Water": WATER, "creatine": WATER | {"center_ppm": [2, 1.8, 2.2]}}))
    water, creatine = read_pools(tmp_path / "a.json")
    assert (water.name, water.fwhm_ppm, creatine.centre_ppm) == ("water", (1.4, 0.1, 10), (2, 1.8, 2.2))


@pytest.mark.parametrize(
    ("pools", "cause"),
    [
        ({"water": WATER, "plof": WATER}, "not a valid pool name"),
        ({"water": WATER, "comment": "from the paper"}, "the key 'comment' is not a pool"),
        ({"water": WATER | {"shape": "gaussian"}}, "the key 'shape' of water is unknown"),
        ({"water": WATER | {"centre_ppm": [0, -2, 2]}}, "'centre_ppm' of water appears twice"),
        ({"water": WATER, "noe": WATER, "NOE": WATER | {"fwhm_ppm": [3, 1, 5]}}, "'NOE' appears twice"),
        ({"amide": WATER}, "a pool named water"),
        ({"water": WATER, "mask": WATER}, "not a valid pool name"),
        ({"water": WATER | {"amplitude": [2, 0, 1]}}, "lower <= initial <= upper"),
        ({"water": WATER | {"fwhm_ppm": [1, 0, 2]}}, "is not positive"),
    ],
)
def test_invalid_pools_are_rejected(tmp_path, pools, cause):
    (tmp_path / "a.json").write_text(json.dumps(pools))
    with pytest.raises(InputError, match=cause):
        read_pools(tmp_path / "a.json")
