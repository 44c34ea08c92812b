"""From files to CBF, with the inputs that have broken other tools."""

from functools import cache

import numpy as np
import pytest
from Unit.asl.heads import SIGNAL_PER_CBF, SimulatedHead, write_scan

from spinscout.asl.measurement import measure_series
from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import Acquisition
from spinscout.io.asl.discovery import find_scans
from spinscout.io.asl.series import read_series


@cache
def get_head():
    return SimulatedHead(1, voxel_mm=(6, 6, 6))


def stack_volumes(*volumes, gain=1.0):
    noise = np.random.default_rng(0).normal(0, 0.02, (*get_head().m0.shape, len(volumes)))
    return get_head().simulate_series(1).with_data((gain * (np.stack(volumes, 3) + noise)).astype(np.float32))


def simulate_volumes(suppressed=0.2):
    """Return M0, control, label and their difference."""
    difference = get_head().cbf * SIGNAL_PER_CBF * get_head().m0
    return get_head().m0, suppressed * get_head().m0, suppressed * get_head().m0 - difference, difference


def write_and_measure(path, image, volume_types, **fields):
    return measure_series(
        read_series(find_scans([write_scan(path, image, volume_types and volume_types.split(), **fields)])[0][0])
    )


def compute_ratio_to_truth(maps):
    assert maps.is_cbf
    tissue = (get_head().cbf > 15) & np.isfinite(maps.perfusion.data)
    return np.median(maps.perfusion.data[tissue] / get_head().cbf[tissue])


def test_formula_matches_the_consensus_paper():
    def compute_cbf_per_percent(labelling, pld_s, duration_s, **parameters):
        acquisition = Acquisition(
            plds_s=np.array([pld_s]),
            labelling_durations_s=np.array([duration_s]),
            echo_times_s=np.zeros(1),
            repetition_times_s=np.ones(1),
            labelling_type=labelling,
            field_strength_t=3,
            **parameters,
        )
        return 0.01 / cbf.compute_signal_per_cbf(acquisition, np.array([0]))

    assert compute_cbf_per_percent("PCASL", 1.8, 1.8) == pytest.approx(86.3, abs=0.05)
    assert compute_cbf_per_percent("PASL", 1.8, 0.8) == pytest.approx(102.5, abs=0.05)
    later = compute_cbf_per_percent("PCASL", 1.8, 1.8, slice_times_s=np.array([0, 0.5]))
    assert later[1] == pytest.approx(compute_cbf_per_percent("PCASL", 2.3, 1.8))


@pytest.mark.parametrize(
    ("layout", "volume_types", "gain", "fields"),
    [
        ("MCLCLL", "m0scan control label control label label", 1, {}),
        ("MMLCL", "m0scan n/a label control noRF", 1, {}),
        ("MCCLLCCLLCCLL", None, 1e5, {}),
        ("MD", "m0scan deltam", 1, {"PostLabelingDelay": 1800, "LabelingDuration": 1800}),
        ("MCL", "m0scan control label", 1, {"RepetitionTimePreparation": 0, "RepetitionTime": 0}),
    ],
    ids=["one more label", "n/a and noRF", "Philips runs at 1e8", "one deltam, times in ms", "TR of 0"],
)
def test_cbf_is_recovered(tmp_path, layout, volume_types, gain, fields):
    volumes = dict(zip("MCLD", simulate_volumes(), strict=True))
    _, maps = write_and_measure(
        tmp_path / "a_asl.nii", stack_volumes(*map(volumes.get, layout), gain=gain), volume_types, **fields
    )
    assert compute_ratio_to_truth(maps) == pytest.approx(1, abs=0.03)


def test_cbf_volume_is_unchanged(tmp_path):
    measurement, maps = write_and_measure(tmp_path / "a_asl.nii", stack_volumes(get_head().cbf), "cbf")
    assert compute_ratio_to_truth(maps) == pytest.approx(1, abs=0.002)
    assert "qei" in measurement.metrics
    assert "motion_mean_mm" not in measurement.metrics


def test_cbf_of_two_plds_uses_the_late_one(tmp_path):
    m0, _, _, difference = simulate_volumes()
    image = stack_volumes(m0, 0.3 * difference, difference)
    measurement, maps = write_and_measure(
        tmp_path / "a_asl.nii", image, "m0scan deltam deltam", PostLabelingDelay=[0, 0.5, 1.8]
    )
    assert compute_ratio_to_truth(maps) == pytest.approx(1, abs=0.03)
    assert measurement.metrics["weighted_delay_s"] == pytest.approx(1.5, abs=0.02)


def test_separate_m0_is_corrected_for_short_tr(tmp_path):
    m0, control, label, _ = simulate_volumes()
    write_scan(tmp_path / "a_m0scan.nii", stack_volumes(m0 * (1 - np.exp(-2 / 1.3))), RepetitionTimePreparation=2)
    _, maps = write_and_measure(tmp_path / "a_asl.nii", stack_volumes(control, label), "control label")
    assert compute_ratio_to_truth(maps) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("suppressed", [False, True, None])
def test_controls_are_used_as_m0_only_without_background_suppression(tmp_path, suppressed):
    image = stack_volumes(*simulate_volumes(1.0)[1:3])
    measurement, maps = write_and_measure(
        tmp_path / "a_asl.nii", image, "control label", BackgroundSuppression=suppressed
    )
    if suppressed is False:
        assert compute_ratio_to_truth(maps) == pytest.approx(1, abs=0.04)
    else:
        assert not maps.is_cbf
        assert "no usable M0" in measurement.diagnostics[-1].message


@pytest.mark.parametrize(
    ("scale", "fields", "note"),
    [(32, {}, "scale factor"), (1, {"PostLabelingDelay": None}, "PostLabelingDelay is missing")],
    ids=["GE scaling", "no delay"],
)
def test_perfusion_is_relative_without_calibration(tmp_path, scale, fields, note):
    m0, _, _, difference = simulate_volumes()
    measurement, maps = write_and_measure(
        tmp_path / "a_asl.nii", stack_volumes(m0, scale * difference), "m0scan deltam", **fields
    )
    assert not maps.is_cbf
    assert not measurement.metrics.keys() & {"gm_cbf", "qei"}
    assert note in measurement.diagnostics[-1].message
    assert "ml/100" not in measurement.protocol
    assert measurement.metrics["signal_percent_of_m0"] == pytest.approx(0.55 * scale, rel=0.3)
    assert np.nanmedian(maps.perfusion.data[get_head().cbf > 0.7 * get_head().grey_cbf]) == pytest.approx(1.1, abs=0.2)
