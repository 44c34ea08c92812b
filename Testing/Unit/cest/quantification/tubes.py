"""Tubes that BMCTool simulates, so that no test of the fit shares its equations."""

from dataclasses import dataclass

import numpy as np
import pypulseq
from bmctool.parameters.CESTPool import CESTPool
from bmctool.parameters.MTPool import MTPool
from bmctool.parameters.Options import Options
from bmctool.parameters.Parameters import Parameters
from bmctool.parameters.System import System
from bmctool.parameters.WaterPool import WaterPool
from bmctool.simulation.BlochMcConnellSolver import BlochMcConnellSolver
from bmctool.simulation.BMCSim import BMCSim

import spinscout as ss
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import build_sidecar

HZ_PER_UT = 42.577478


@dataclass(frozen=True)
class Tube:
    concentration_mm: float = 50
    rate_per_s: float = 300
    shift_ppm: float = 1.9
    proton_count: int = 4
    solute_t2_s: float = 0.05
    t1_s: float = 2.8
    t2_s: float = 1.0
    water_ppm: float = 0.0
    relative_b1: float = 1.0
    other_pools: tuple = ()
    mt: MTPool | None = None

    def create_parameters(self, field_t):
        fraction = self.concentration_mm * self.proton_count / 111e3
        solute = CESTPool(t1=self.t1_s, t2=self.solute_t2_s, k=self.rate_per_s, f=fraction, dw=self.shift_ppm)
        return Parameters(
            WaterPool(t1=self.t1_s, t2=self.t2_s, f=1),
            [solute, *self.other_pools],
            self.mt,
            System(b0=field_t, gamma=2 * np.pi * HZ_PER_UT, b0_inhom=0, rel_b1=1),
            Options(scale=1, max_pulse_samples=1000),
        )


@dataclass(frozen=True)
class Protocol:
    offsets_ppm: np.ndarray
    b1_ut: np.ndarray
    time_s: float | np.ndarray = 4.0
    field_t: float = 9.4
    repetition_time_s: float | None = None
    flip_angle_degrees: float | None = None
    duty_cycle: float | None = None
    pulse_count: int | None = None


def create_sweeps(powers_ut=(0.6, 1.2, 2.4, 4), offsets_ppm=None, **options):
    """Return a Z-spectrum at each power, each after a reference frame."""
    offsets_ppm = np.r_[300, np.linspace(-4, 4, 33) if offsets_ppm is None else offsets_ppm]
    return Protocol(np.tile(offsets_ppm, len(powers_ut)), np.repeat(powers_ut, len(offsets_ppm)), **options)


def create_fingerprinting(offset_ppm, seed=0):
    b1_ut = np.random.default_rng(seed).integers(0, 25, 30) / 4
    return Protocol(np.full(30, offset_ppm), b1_ut, 3.0, repetition_time_s=4.0, flip_angle_degrees=60)


def simulate_signal(tube, protocol):
    """Return (frame,) z-magnetisations of water. Block pulses are separated by spoiled gaps."""
    parameters = tube.create_parameters(protocol.field_t)
    solver = BlochMcConnellSolver(parameters, 1)
    water_z = parameters.mz_loc
    state = parameters.m_vec.copy()
    pulse_count = protocol.pulse_count or 1
    duty_cycle = protocol.duty_cycle or 1
    values = []

    def evolve_state(state, b1_ut, offset_ppm, time_s):
        frequency_hz = (offset_ppm - tube.water_ppm) * HZ_PER_UT * protocol.field_t
        solver.update_matrix(b1_ut * tube.relative_b1 * HZ_PER_UT, 0, frequency_hz)
        state = np.array(solver.solve_equation(state, time_s)).ravel()
        state[:water_z] = 0
        return state

    for offset_ppm, b1_ut, time_s in np.broadcast(protocol.offsets_ppm, protocol.b1_ut, protocol.time_s):
        for index in range(pulse_count):
            if index:
                state = evolve_state(state, 0, 0, time_s * (1 - duty_cycle) / (pulse_count - 1))
            state = evolve_state(state, b1_ut, offset_ppm, time_s * duty_cycle / pulse_count)
        values.append(state[water_z])
        if protocol.repetition_time_s:
            state[water_z] *= np.cos(np.radians(protocol.flip_angle_degrees))
            state = evolve_state(state, 0, 0, protocol.repetition_time_s - time_s)
        else:
            state = parameters.m_vec.copy()
    return np.array(values)


def write_pulse_sequence(path, offsets_ppm, peak_ut, *, field_t=3.0, pulse_count=10, is_shaped=True):
    """Write trains of 50 ms pulses, 5 ms apart, with the phase convention of Pulseq-CEST."""
    system = pypulseq.Opts(rf_raster_time=250e-6)
    sequence = pypulseq.Sequence(system)
    shape = np.hanning(202)[1:-1] if is_shaped else np.ones(200)
    for offset_ppm, b1_ut in np.broadcast(offsets_ppm, peak_ut):
        offset_hz = offset_ppm * HZ_PER_UT * field_t
        sequence.add_block(pypulseq.make_delay(3.0))
        for index in range(pulse_count):
            if index:
                sequence.add_block(pypulseq.make_delay(0.005))
            pulse = pypulseq.make_arbitrary_rf(
                shape,
                flip_angle=2 * np.pi * HZ_PER_UT * b1_ut * shape.mean() * 0.05,
                dwell=system.rf_raster_time,
                freq_offset=offset_hz,
                phase_offset=2 * np.pi * (offset_hz * 0.05 * index % 1),
                system=system,
            )
            sequence.add_block(pulse)
        sequence.add_block(pypulseq.make_trapezoid("z", amplitude=1e5, duration=0.0065, rise_time=0.001))
        sequence.add_block(pypulseq.make_adc(1, duration=0.001))
    sequence.set_definition("offsets_ppm", np.broadcast_arrays(offsets_ppm, peak_ut)[0])
    sequence.write(str(path), check_timing=False)


def simulate_sequence(parameters, path):
    """Return (frame,) z-magnetisations of water under a Pulseq file, with full recovery between frames."""
    simulation = BMCSim(parameters, path, verbose=False)
    simulation.run()
    return simulation.get_zspec(return_abs=False)[1]


def add_noise(signals, voxel_count, noise_sd, seed):
    """Return (tube, voxel, frame) magnitudes for (tube, frame) signals, with S0 at 1000."""
    shape = (2, len(signals), voxel_count, len(signals[0]))
    real, imaginary = np.random.default_rng(seed).normal(0, noise_sd, shape)
    return 1000 * np.hypot(np.array(signals)[:, None] + real, imaginary)


def create_exam(tubes, protocol, *, voxel_count=40, noise_sd=0.003, seed=0, maps=(), signals=None):
    """Return an exam with a row of voxels per tube. `maps` names the arguments of the true maps to include."""
    frames = add_noise(signals or [simulate_signal(tube, protocol) for tube in tubes], voxel_count, noise_sd, seed)
    attributes = {"t1_map_s": "t1_s", "t2_map_s": "t2_s", "b0_map_ppm": "water_ppm", "b1_map": "relative_b1"}
    ones = np.ones(frames.shape[:2])
    return ss.Exam.from_arrays(
        frames,
        protocol.offsets_ppm,
        mask=ones,
        b1_ut=protocol.b1_ut,
        saturation_time_s=protocol.time_s,
        field_strength_t=protocol.field_t,
        repetition_time_s=protocol.repetition_time_s,
        flip_angle_degrees=protocol.flip_angle_degrees,
        duty_cycle=protocol.duty_cycle,
        pulse_count=protocol.pulse_count,
        labels=ones.cumsum(axis=0),
        **{name: ones * [[getattr(tube, attributes[name])] for tube in tubes] for name in maps},
    )


def write_exam(exam, directory):
    """Write an exam of `create_exam` as NIfTI files, and return `directory`."""
    directory.mkdir()
    (series,) = exam.series
    write_nifti(directory / "cest.nii.gz", series.image, build_sidecar(series.saturation))
    write_nifti(directory / "mask.nii.gz", exam.mask)
    write_nifti(directory / "labels.nii.gz", exam.labels)
    return directory
