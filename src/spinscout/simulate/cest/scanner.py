"""Scanning a simulated rat on the protocol of the Mamba-AE paper."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from spinscout.cest.series import GYROMAGNETIC_MHZ_PER_T, Saturation, Series
from spinscout.core.image import LPS_TO_RAS, FloatArray, Image
from spinscout.simulate.bloch import saturate
from spinscout.simulate.cest.rat import Composition, Rat, SmoothField
from spinscout.simulate.cest.tissues import PARENCHYMA, WITHIN_BRAIN, Tissue

CARRIER_MHZ = 300.33
FIELD_T = CARRIER_MHZ / GYROMAGNETIC_MHZ_PER_T
FIELD_OF_VIEW_MM = np.array([34.0, 28.0])
POWERS_UT = (0.7, 1.0, 2.0)
SATURATION_S = 2.5
REPETITION_S = 5.0
ECHO_S = 0.004
# The paper gives 45 images a power between -10 and 10 ppm, but not their offsets.
_POSITIVE_PPM = np.r_[0.25:4.01:0.25, 4.5, 5, 6, 7, 8.5, 10]
OFFSETS_PPM = np.r_[-_POSITIVE_PPM[::-1], 0, _POSITIVE_PPM]
WASSR_PPM = np.linspace(-1, 1, 21)
WASSR_UT = 0.5
WASSR_S = 0.5
T2W_REPETITION_S = 2.5
T2W_ECHO_S = 0.04
DWI_ECHO_S = 0.025
B_VALUES = np.array([0.0, 1000, 1000, 1000])

# Spectra are solved at these distances from a tissue's water line, and splined to each voxel's.
_SOLVED_PPM = np.r_[0.02, 0.045, 0.075, 0.11, 0.15:0.6:0.06, 0.65, 0.75, 0.875, 1:4.6:0.2, 5, 5.5, 6.5, 8, 10, 12, 15]
_SOLVED_PPM = np.r_[-_SOLVED_PPM[::-1], 0, _SOLVED_PPM]
_B1_STEP = 0.12  # relative; spans the B1 range of an exam
_MEAN_B0_SD_PPM = 0.04  # error of the frequency adjustment
_B0_LIMIT_SDS = 6  # bounds the field far outside the shimmed brain
_MEAN_B1_SD = 0.02
_SPATIAL_B1_SD = 0.03
_SENSITIVITY_SD = 0.08  # relative, across the receive coil
_DRIFT_SD = 0.007
_JITTER_SD = 0.001
_EXAM_FRAME_COUNT = len(WASSR_PPM) + 1 + len(POWERS_UT) * len(OFFSETS_PPM)


@dataclass(frozen=True)
class SimulatedExam:
    """The scans of one simulated rat, and their ground truth."""

    stage: str | None
    cest: tuple[Series, ...]
    wassr: Series
    m0: Series
    t2w: Image
    dwi: Image  # a frame for each of B_VALUES
    brain: Image  # this and the following are the ground truth, on the CEST grid
    lesion: Image
    b0_ppm: Image
    b1: Image


def _make_grid(shape: tuple[int, int, int]) -> Image:
    """Return an empty image of `shape` that covers the field of view."""
    spacing = np.r_[FIELD_OF_VIEW_MM / shape[:2], 1.0]
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -spacing * (np.array(shape) - 1) / 2
    return Image(np.zeros(shape, np.float32), LPS_TO_RAS @ affine)


def sample_composition(rat: Rat, grid: Image, sample_counts: tuple[int, int, int]) -> tuple[Composition, FloatArray]:
    """Return the composition averaged over each voxel, which gives partial volume, and the voxels' centres."""
    centres = np.moveaxis(np.indices(grid.grid_shape), 0, -1)
    shifts = np.array(list(itertools.product(*((np.arange(count) + 0.5) / count - 0.5 for count in sample_counts))))
    fine = rat.compute_composition(grid.to_ras(centres + shifts[:, None, None, None]))
    fractions = {name: fraction.mean(axis=0) for name, fraction in fine.fractions.items()}
    return Composition(fractions, fine.brain.mean(axis=0), fine.lesion.mean(axis=0)), grid.to_ras(centres)


def _compute_spin_echo_signal(tissue: Tissue, repetition_s: float, echo_s: float) -> float:
    return float(tissue.density * -np.expm1(-repetition_s / tissue.t1_s) * np.exp(-echo_s / tissue.t2_s))


def _compute_saturated_signal(tissue: Tissue, b1_ut: FloatArray | float, time_s: float) -> FloatArray:
    """Signal at _SOLVED_PPM. The RARE readout leaves no z-magnetisation, which recovers until the next pulse."""
    start = -np.expm1(-(REPETITION_S - time_s) / tissue.t1_s)
    magnetisation = saturate(tissue.build_spin_system(), _SOLVED_PPM, b1_ut, time_s, FIELD_T, start)
    return np.asarray(magnetisation * tissue.density * np.exp(-ECHO_S / tissue.t2_s))


class _Session:
    """One rat in the magnet, with the fields and imperfections of that day."""

    def __init__(self, rat: Rat, rng: np.random.Generator, noise: float, b0_spread_ppm: float, b1: float) -> None:
        self.rat = rat
        self.rng = rng
        self.grid = _make_grid((94, 64, 1))
        self.composition, points = sample_composition(rat, self.grid, (3, 3, 2))
        self.brain = self.composition.brain > 0.5
        shim = SmoothField(rng, 9.0)(points) + 0.12 * SmoothField(rng, 2.5)(points)
        shim = (shim - shim[self.brain].mean()) / shim[self.brain].std()
        self.b0_ppm = rng.normal(0, _MEAN_B0_SD_PPM) + b0_spread_ppm * _B0_LIMIT_SDS * np.tanh(shim / _B0_LIMIT_SDS)
        self.b1 = b1 * rng.normal(1, _MEAN_B1_SD) * (1 + _SPATIAL_B1_SD * SmoothField(rng, 8.0)(points))
        self.texture = {name: field(points) for name, field in rat.texture.items()}
        self.coil = SmoothField(rng, 14.0)
        self.sensitivity = 1 + _SENSITIVITY_SD * self.coil(points)
        self.s0 = self.sensitivity * sum(
            fraction * self._compute_s0(name) for name, fraction in self.composition.fractions.items()
        )
        self.noise_sd = noise * float(self.s0[self.brain].mean())
        self.drift_per_frame = rng.normal(0, _DRIFT_SD) / _EXAM_FRAME_COUNT
        self.frame_count = 0

    def _list_variations(self, name: str) -> list[tuple[Tissue, FloatArray]]:
        """List the tissue with each property raised by one SD, and the number of SDs in each voxel."""
        if not name.startswith(PARENCHYMA):
            return []
        tissue = self.rat.tissues[name]
        return [(tissue.scale_parameters({key: 1 + spread}), self.texture[key]) for key, spread in WITHIN_BRAIN.items()]

    def _compute_s0(self, name: str) -> FloatArray:
        base = _compute_spin_echo_signal(self.rat.tissues[name], REPETITION_S, ECHO_S)
        changes = (
            field * (_compute_spin_echo_signal(varied, REPETITION_S, ECHO_S) - base)
            for varied, field in self._list_variations(name)
        )
        return np.asarray(base + sum(changes))

    def acquire_spectra(self, name: str, offsets_ppm: FloatArray, b1_ut: float, time_s: float) -> Series:
        """Spectra are quadratic in a voxel's B1 and linear in its texture, around exact solutions."""
        signal = np.zeros((*self.grid.grid_shape, len(offsets_ppm)))
        for tissue_name, fraction in self.composition.fractions.items():
            tissue = self.rat.tissues[tissue_name]
            inside = fraction > 0
            low, base, high = _compute_saturated_signal(
                tissue, b1_ut * (1 + _B1_STEP * np.array([[-1], [0], [1]])), time_s
            )
            steps = (self.b1[inside] - 1) / _B1_STEP
            curves = [base, (high - low) / 2, (high + low) / 2 - base]
            weights = [np.ones_like(steps), steps, steps**2]
            for varied, field in self._list_variations(tissue_name):
                curves.append(_compute_saturated_signal(varied, b1_ut, time_s) - base)
                weights.append(field[inside].astype(float))
            distances = offsets_ppm - self.b0_ppm[inside, None] - tissue.shift_ppm
            spectra = np.einsum("cvo,cv->vo", CubicSpline(_SOLVED_PPM, curves, axis=1)(distances), weights)
            signal[inside] += fraction[inside, None] * spectra
        return self.acquire_series(name, signal * self.sensitivity[..., None], offsets_ppm, b1_ut, time_s)

    def acquire_series(
        self, name: str, signal: FloatArray, offsets_ppm: FloatArray, b1_ut: float, time_s: float
    ) -> Series:
        frames = self.frame_count + np.arange(len(offsets_ppm))
        self.frame_count += len(frames)
        drift = 1 + self.drift_per_frame * frames + self.rng.normal(0, _JITTER_SD, len(frames))
        saturation = Saturation(offsets_ppm, np.full(len(frames), b1_ut), time_s, FIELD_T, CARRIER_MHZ)
        return Series(name, self.grid.with_data(self.add_rician_noise(signal * drift, self.noise_sd)), saturation)

    def add_rician_noise(self, signal: FloatArray, noise_sd: float) -> FloatArray:
        real, imaginary = self.rng.normal(0, noise_sd, (2, *signal.shape))
        return np.asarray(1000 * np.hypot(signal + real, imaginary), np.float32)

    def acquire_anatomy(
        self, shape: tuple[int, int, int], repetition_s: float, echo_s: float, b_values: FloatArray
    ) -> Image:
        grid = _make_grid(shape)
        composition, points = sample_composition(self.rat, grid, (2, 2, 1))
        signal = (1 + _SENSITIVITY_SD * self.coil(points))[..., None] * sum(
            composition.fractions[name][..., None]
            * _compute_spin_echo_signal(tissue, repetition_s, echo_s)
            * np.exp(-b_values * tissue.adc_mm2_s)
            for name, tissue in self.rat.tissues.items()
        )
        frames = self.add_rician_noise(
            signal, self.noise_sd * float(signal[composition.brain > 0.5, 0].mean() / self.s0[self.brain].mean())
        )
        return grid.with_data(frames if len(b_values) > 1 else frames[..., 0])


def simulate_exam(
    seed: int | tuple[int, ...],
    stage: str | None = None,
    noise: float = 0.01,
    b0_spread_ppm: float = 0.05,
    b1: float = 1.0,
) -> SimulatedExam:
    """Simulate the exam of one rat.

    Args:
        seed: Determines the animal, independently of the other arguments.
        stage: A key of STAGES, or None for a healthy rat.
        noise: The noise SD, as a fraction of the brain's mean S0.
        b0_spread_ppm: The SD of B0 over the brain.
        b1: The transmitter's scale factor.
    """
    rng = np.random.default_rng(seed)
    session = _Session(Rat(rng, stage), rng, noise, b0_spread_ppm, b1)
    grid = session.grid
    return SimulatedExam(
        stage,
        wassr=session.acquire_spectra("wassr", WASSR_PPM, WASSR_UT, WASSR_S),
        m0=session.acquire_series("m0", session.s0[..., None], np.zeros(1), 0, SATURATION_S),
        cest=tuple(
            session.acquire_spectra(f"cest {power:g} uT", OFFSETS_PPM, power, SATURATION_S) for power in POWERS_UT
        ),
        t2w=session.acquire_anatomy((156, 128, 7), T2W_REPETITION_S, T2W_ECHO_S, np.zeros(1)),
        dwi=session.acquire_anatomy((80, 66, 5), REPETITION_S, DWI_ECHO_S, B_VALUES),
        brain=grid.with_data(session.brain),
        lesion=grid.with_data((session.composition.lesion > 0.5) & session.brain),
        b0_ppm=grid.with_data(session.b0_ppm),
        b1=grid.with_data(session.b1),
    )
