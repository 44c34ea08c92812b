"""The exact solver against BMCTool, and the eigenmode solver and the kernels against the exact solver."""

from dataclasses import replace

import numpy as np
import pytest
from bmctool.parameters.MTPool import MTPool
from Unit.cest.quantification import tubes

import spinscout as ss
from spinscout.errors import InputError
from spinscout.physics.bloch_mcconnell import Pool, SpinSystem, convert_system
from spinscout.physics.eigenmode import solve_eigenmode
from spinscout.physics.propagation import propagate_schedule
from spinscout.physics.schedule import FULL_RECOVERY_S, Schedule

RAD_S_PER_UT = 2 * np.pi * tubes.HZ_PER_UT
OFFSETS_PPM = np.array([-8, -1.9, -0.3, 0, 0.6, 1.9, 3.5, 300])
TUBE = tubes.Tube()
SOLUTION = SpinSystem(TUBE.t1_s, TUBE.t2_s, (Pool(1.9, 200 / 111e3, TUBE.rate_per_s, TUBE.solute_t2_s, TUBE.t1_s),))
TISSUE = SpinSystem(1.8, 0.04, (Pool(3.5, 0.002, 30, 0.03, 1.8),), Pool(-2, 0.12, 25, 1e-5, 1.8))


def create_schedule(time_s, field_t=7):
    return Schedule.create_continuous(OFFSETS_PPM * RAD_S_PER_UT * field_t, 2 * RAD_S_PER_UT, time_s)


def add_history(schedule):
    ones = np.ones(schedule.frame_count)
    recovery_s = np.where(schedule.is_first, FULL_RECOVERY_S, 1)
    return replace(schedule, recovery_s=recovery_s, residual_fractions=0.5 * ones)


@pytest.mark.parametrize("use_kernel", [False, True])
def test_frames_with_history_agree_with_bmctool(use_kernel):
    protocol = tubes.Protocol(OFFSETS_PPM, 2, 1.0, 7, repetition_time_s=2, flip_angle_degrees=60)
    spins = convert_system(SOLUTION, RAD_S_PER_UT * 7)
    values = propagate_schedule(spins, add_history(create_schedule(1.0)), use_kernel=use_kernel)
    np.testing.assert_allclose(values[0], tubes.simulate_signal(TUBE, protocol), atol=1e-6)


def test_super_lorentzian_line_agrees_with_bmctool():
    offsets_ppm = np.array([-40, -12, 8, 20])
    tube = replace(TUBE, mt=MTPool(t1=1, t2=1e-5, k=30, f=0.1, dw=-2, lineshape="SuperLorentzian"))
    system = replace(SOLUTION, semisolid=Pool(-2, 0.1, 30, 1e-5))
    spins = replace(convert_system(system, RAD_S_PER_UT * 7), lineshape="super-lorentzian")
    values = propagate_schedule(spins, Schedule.create_continuous(offsets_ppm * RAD_S_PER_UT * 7, 2 * RAD_S_PER_UT, 2))
    # BMCTool sums 101 orientations, which is accurate to about 1% of the saturation.
    np.testing.assert_allclose(
        values[0], tubes.simulate_signal(tube, tubes.Protocol(offsets_ppm, 2, 2.0, 7)), atol=4e-3
    )


@pytest.mark.parametrize("is_shaped", [False, True])
def test_pulseq_train_agrees_with_bmctool(tmp_path, is_shaped):
    path = tmp_path / "train.seq"
    tubes.write_pulse_sequence(path, [-1.9, 0.5, 1.9], 3, pulse_count=3, is_shaped=is_shaped)
    schedule = ss.read_pulse_sequence(path)
    np.testing.assert_allclose([schedule.saturation_s[1], schedule.readout_delay_s[1]], [0.16, 0.0065])
    schedule = replace(schedule, recovery_s=np.full(3, FULL_RECOVERY_S))
    expected = tubes.simulate_sequence(TUBE.create_parameters(3), path)
    for use_kernel in (False, True):
        values = propagate_schedule(convert_system(SOLUTION, RAD_S_PER_UT * 3), schedule, use_kernel=use_kernel)
        np.testing.assert_allclose(values[0], expected, atol=1e-4)


def test_irregular_pulseq_train_is_rejected(tmp_path):
    sequence = tubes.pypulseq.Sequence()
    for duration_s in (0.05, 0.02):
        sequence.add_block(tubes.pypulseq.make_block_pulse(np.pi, duration=duration_s, freq_offset=400))
    sequence.add_block(tubes.pypulseq.make_adc(1, duration=0.001))
    sequence.write(str(tmp_path / "mixed.seq"))
    with pytest.raises(InputError, match=r"mixed\.seq: the pulses of frame 1 differ"):
        ss.read_pulse_sequence(tmp_path / "mixed.seq")


@pytest.mark.parametrize(("has_history", "tolerance"), [(False, 1e-5), (True, 5e-4)])
def test_eigenmode_agrees_with_the_exact_solver_once_nutation_has_decayed(has_history, tolerance):
    schedule = create_schedule(1.5)
    if has_history:
        schedule = replace(add_history(schedule), readout_delay_s=np.full(schedule.frame_count, 0.0065))
    spins = convert_system(TISSUE, RAD_S_PER_UT * 7)
    values = solve_eigenmode(spins, schedule)
    np.testing.assert_allclose(values, propagate_schedule(spins, schedule), atol=tolerance)
    np.testing.assert_allclose(solve_eigenmode(spins, schedule, use_kernel=True), values, atol=1e-12)
