import numpy as np
import pytest
from Unit.cest.phantom import (
    LINES,
    OFFSETS,
    compute_z,
    make_core_mask,
    make_grid,
    make_rigid_matrix,
    make_series,
    simulate_frames,
)

from spinscout.cest.corrections.repeats import exclude_changed_repeats
from spinscout.cest.corrections.stacking import stack_scans
from spinscout.cest.series import Gain
from spinscout.errors import InputError

OFFSETS_WITH_END_REFERENCES = np.r_[300, OFFSETS, 300]
OFFSETS_WITH_INTERLEAVED_REFERENCES = np.insert(OFFSETS, np.r_[0:56:11], 300)
ALTERNATING_OFFSETS = np.r_[np.outer(np.arange(6, 0, -0.5), [1, -1]).ravel(), 0]


def create_scan(offsets, scale=1.0, lines=LINES, poses=None, **fields):
    return make_series(simulate_frames(offsets, b0=0.0, lines=lines, poses=poses) * scale, offsets, **fields)


def create_s0(scale=1.0, count=1, **fields):
    return make_series(simulate_frames([300] * count) * scale, [0] * count, 0, "m0", **fields)


def compute_max_z_error(stack, scale=1.0):
    (spectra,) = stack.compute_spectra(stack.image.data, make_core_mask(make_grid()))
    return np.abs(spectra.values.mean(axis=0) - scale * compute_z(spectra.offsets_ppm)).max()


@pytest.mark.parametrize(
    "offsets", [OFFSETS_WITH_END_REFERENCES, OFFSETS_WITH_INTERLEAVED_REFERENCES, np.r_[300, OFFSETS, -300]]
)
@pytest.mark.parametrize("drift", [-0.1, -0.04, 0.1])
def test_drift_is_corrected_and_not_classified_as_transient(offsets, drift):
    stack = stack_scans([create_scan(offsets, np.linspace(1, 1 + drift, len(offsets)))], None)
    assert not stack.transient_counts
    assert compute_max_z_error(stack) < 1e-4


def test_paired_s0_frames_measure_the_drift():
    drift = 1 + 0.03 * np.sin(np.arange(len(OFFSETS)) / 8)
    assert compute_max_z_error(stack_scans([create_scan(OFFSETS, drift)], create_s0(drift, len(OFFSETS)))) < 1e-4


def test_motion_is_not_mistaken_for_drift():
    stack = stack_scans(
        [
            create_scan(
                OFFSETS_WITH_END_REFERENCES,
                poses=[
                    make_rigid_matrix((1.0 * (frame > 40), 0, 0)) for frame in range(len(OFFSETS_WITH_END_REFERENCES))
                ],
            )
        ],
        None,
    )
    assert np.ptp(stack.drift) < 1e-3
    assert compute_max_z_error(stack) < 2e-3


@pytest.mark.parametrize(
    ("offsets", "excess"),
    [
        (np.r_[300, 300, 300, OFFSETS], [1.15, 1.05]),
        (OFFSETS_WITH_END_REFERENCES, [1.1]),
        (np.r_[300, ALTERNATING_OFFSETS, 300], [1.1]),
        (np.r_[300, -5:5.1:0.2, 300], [1.1]),
        (OFFSETS_WITH_INTERLEAVED_REFERENCES, [1.08]),
        (ALTERNATING_OFFSETS, [1.15]),
        (np.arange(-6, 6.1, 0.25), [1.15]),
        (np.r_[OFFSETS, 300], [1.25]),
    ],
)
def test_transient_frames_are_excluded(offsets, excess):
    stack = stack_scans([create_scan(offsets, np.r_[excess, np.ones(len(offsets) - len(excess))])], None)
    assert stack.transient_counts == {"cest": len(excess)}
    np.testing.assert_array_equal(stack.saturation.offsets_ppm, offsets[len(excess) :])


@pytest.mark.parametrize(
    "offsets",
    [np.arange(4, -4.1, -0.5), np.arange(4, 0, -0.25), ALTERNATING_OFFSETS[4:], OFFSETS, np.r_[300, 60, OFFSETS]],
)
@pytest.mark.parametrize("amide", [(0.04, 1.2, 3.5), (0.3, 1.5, 3.2)])
def test_solute_line_does_not_classify_first_frame_as_transient(offsets, amide):
    assert not stack_scans([create_scan(offsets, lines=LINES | {"amide": amide})], None).transient_counts


def test_repeats_are_averaged_in_any_order():
    order = np.random.default_rng(0).permutation(2 * len(OFFSETS))
    scale = np.repeat([0.99, 1.01], len(OFFSETS))[order]
    stack = stack_scans([create_scan(np.r_[300, np.tile(OFFSETS, 2)[order]], np.r_[1, scale])], None)
    assert compute_max_z_error(stack) < 1e-5


@pytest.mark.parametrize(("agent_amplitude", "expected_codes"), [(0, []), (0.06, ["repeats-differ"])])
def test_repeats_after_an_injection_are_not_averaged(agent_amplitude, expected_codes):
    offsets = np.r_[300, np.tile(OFFSETS, 4)]
    before = simulate_frames(offsets, b0=0.0, noise=10)
    after = simulate_frames(offsets, b0=0.03, lines=LINES | {"agent": (agent_amplitude, 1, 4.2)}, noise=10)
    frames = np.where(np.arange(len(offsets)) > 2 * len(OFFSETS), after, before)
    stack = stack_scans([make_series(frames, offsets)], None, correct_motion=False)
    stack = exclude_changed_repeats(stack, make_core_mask(make_grid()))
    assert [diagnostic.code for diagnostic in stack.diagnostics] == expected_codes
    assert compute_max_z_error(stack) < (0.003 if agent_amplitude else 0.02)


def test_scans_of_different_saturation_times_are_rejected():
    with pytest.raises(InputError, match="saturation times range from 1 to 2 s"):
        stack_scans([create_scan(OFFSETS, time_s=time_s) for time_s in (1, 2)], None)


def test_each_scan_is_divided_by_its_own_references():
    stack = stack_scans([create_scan(np.r_[300, OFFSETS[::2]]), create_scan(np.r_[300, OFFSETS[1::2]], 3)], None)
    assert compute_max_z_error(stack) < 1e-5


def test_outermost_frames_normalise_without_reference():
    stack = stack_scans([create_scan(OFFSETS)], None)
    assert stack.relative
    assert compute_max_z_error(stack, 1 / compute_z([-20, 20]).mean()) < 1e-5


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_blank_frames_are_excluded(value):
    scan = create_scan(OFFSETS_WITH_END_REFERENCES)
    scan.image.data[..., [5, -1]] = value
    stack = stack_scans([scan], None)
    assert stack.blank_counts == {"cest": 2}
    assert compute_max_z_error(stack) < 1e-5


def test_known_receiver_gain_is_compensated():
    stack = stack_scans([create_scan(OFFSETS, 2, gain=Gain(200, True))], create_s0(gain=Gain(100, True)))
    assert compute_max_z_error(stack) < 1e-5


@pytest.mark.parametrize(
    ("scans", "m0", "message"),
    [
        (lambda: [create_scan(OFFSETS)], lambda: create_s0(0.7), "scales or sequences differ"),
        (lambda: [create_scan(OFFSETS)], lambda: create_s0(4), "scales or sequences differ"),
        (lambda: [create_scan(OFFSETS)], lambda: create_s0(0), "no signal"),
        (
            lambda: [create_scan(OFFSETS, gain=Gain(110, False))],
            lambda: create_s0(gain=Gain(100, False)),
            "receiver gains",
        ),
        (
            lambda: [create_scan(OFFSETS_WITH_END_REFERENCES[:-1], np.r_[0.5, np.ones(len(OFFSETS))])],
            lambda: None,
            "much darker",
        ),
        (lambda: [create_scan(OFFSETS, normalized=True)], lambda: None, "marked Normalized"),
        (lambda: [create_scan(OFFSETS * 300)], lambda: None, "unit"),
    ],
)
def test_implausible_normalisation_is_rejected(scans, m0, message):
    with pytest.raises(InputError, match=message):
        stack_scans(scans(), m0())
