import numpy as np
import pytest
from Unit.cest.phantom import (
    OFFSETS,
    compute_b0_field,
    compute_positions,
    compute_z,
    make_core_mask,
    make_grid,
    make_series,
    simulate_frames,
)

from spinscout.cest.corrections.b0 import interpolate_z
from spinscout.cest.corrections.field_map import FieldMap
from spinscout.cest.corrections.stacking import stack_scans
from spinscout.cest.corrections.water_frequency import WATER_LINE_SOURCE, correct_water_frequency
from spinscout.errors import InputError

MASK = make_core_mask(make_grid())
SHIM = compute_b0_field(compute_positions(make_grid()))[MASK]


def correct_phantom(field=None, offsets=OFFSETS, shift=0.0, mask=MASK, noise=0, **fields):
    offsets = np.r_[300, offsets]
    data = simulate_frames(offsets, b0=lambda positions: compute_b0_field(positions) + shift, noise=noise)
    stack = stack_scans([make_series(data, offsets, **fields)], None, correct_motion=False)
    return correct_water_frequency(stack, stack.image.data, mask, field)


def test_map_from_another_carrier_is_converted_to_the_scan_carrier():
    field = FieldMap("WASSR", SHIM - 0.1, 300 * (1 + 0.1e-6))
    result = correct_phantom(field, np.array([-4, -3.5, -3, 3, 3.5, 4]), carrier_mhz=300.0)
    assert result.water_ppm == pytest.approx(SHIM, abs=1e-6)


def test_map_is_shifted_after_field_drift():
    result = correct_phantom(FieldMap("WASSR", SHIM), shift=0.2)
    assert (result.source, len(result.diagnostics)) == ("WASSR", 1)
    assert result.water_ppm == pytest.approx(SHIM + 0.2, abs=0.002)


@pytest.mark.parametrize("wrong_map", [-SHIM, 7 * SHIM, SHIM * np.nan])
def test_a_map_that_the_spectra_contradict_is_not_used(wrong_map):
    result = correct_phantom(FieldMap("the given map", wrong_map))
    assert (result.source, len(result.diagnostics)) == (WATER_LINE_SOURCE, 1)
    assert result.water_ppm == pytest.approx(SHIM, abs=0.002)


def test_holes_in_a_map_are_filled_from_the_water_line():
    result = correct_phantom(FieldMap("WASSR", np.where(SHIM > 0.08, np.nan, SHIM)))
    assert result.source == "WASSR"
    assert result.water_ppm == pytest.approx(SHIM, abs=0.002)


@pytest.mark.parametrize("shift", [4.7, -2.2])
def test_a_sweep_around_water_far_from_the_carrier_keeps_both_sides(shift):
    result = correct_phantom(offsets=np.arange(-5, 5.1, 0.25) + shift, shift=shift)
    assert result.water_ppm == pytest.approx(SHIM + shift, abs=0.002)
    for ppm in (-3.5, 3.5):
        assert interpolate_z(result.spectra.powers[0], ppm) == pytest.approx(compute_z([ppm]).item(), abs=5e-4)


def test_b0_is_not_corrected_without_map_or_water_line():
    result = correct_phantom(offsets=np.array([-3.5, 0, 3.5]))
    assert result.water_ppm is None
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["b0-not-corrected"]


def test_map_is_kept_where_the_offsets_skip_the_water_line():
    wing = np.arange(2, 5.1, 0.25)
    result = correct_phantom(FieldMap("WASSR", SHIM), np.r_[-wing[::-1], wing], noise=5)
    assert (result.source, result.diagnostics) == ("WASSR", ())
    assert result.water_ppm == pytest.approx(SHIM)


def test_air_inside_a_mask_is_nan():
    full_mask = np.ones_like(MASK)
    radius = np.linalg.norm(compute_positions(make_grid()) / [7, 5.5, 7], axis=-1)
    failed = np.isnan(correct_phantom(mask=full_mask, noise=10).spectra.values).all(axis=1)
    assert failed[radius.ravel() > 1.2].mean() > 0.99
    assert not failed[MASK.ravel()].any()
    with pytest.raises(InputError, match="no voxel in the mask has signal"):
        correct_phantom(mask=radius > 1.6, noise=10)
