"""An ASL scan of a simulated head: label, static tissue, motion, coil and noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from spinscout.core.image import FloatArray, Image, as_float32
from spinscout.simulate.asl.artefacts import HEAD_RADIUS_MM, Conditions, draw_conditions
from spinscout.simulate.asl.head import Grid, Head, draw_clipped_normal, draw_head
from spinscout.simulate.asl.kinetics import PARTITION_ML_PER_G, compute_arterial_signal, compute_tissue_signal
from spinscout.simulate.asl.protocols import M0_REPETITION_S, Protocol

# Grey matter, white matter, fluid and scalp.
_T1_S = as_float32([1.33, 0.83, 4.0, 1.0])
_BRIGHTNESS_2D = as_float32([1, 0.84, 1.3, 0.45])
_BRIGHTNESS_3D = as_float32([1, 0.78, 1.7, 0.35])
_SUPPRESSION_RESIDUAL = as_float32([0.08, 0.09, 0.14, 0.12])
# Tissue, arrival relative to grey matter's, and the label's T1: it spends some time in blood, so above the tissue's.
_PERFUSED = ((0, 1.0, 1.5), (1, 1.25, 1.2), (3, 1.25, 1.2))
_PADDING_SLICES = 3  # at each end of the slab, for the head to move in from
_THERMAL_NOISE_SD = 0.001
_PHYSIOLOGICAL_NOISE_SD = 0.0011
_PULSED_ARRIVAL_FACTOR = 0.62  # a pulsed label starts just below the slab
_ARTERIAL_ARRIVAL_FACTOR = 0.8  # the label reaches the arteries before the tissue
# Labelling efficiencies (Alsop 2015), and the fraction that remains after two background suppression pulses.
_PULSED_EFFICIENCY = 0.98
_CONTINUOUS_EFFICIENCY = 0.85
_SUPPRESSION_EFFICIENCY = 0.95**2


@dataclass(frozen=True)
class AslScan:
    """A simulated scan and its ground truth."""

    series: Image  # frames as in the protocol's context
    m0: Image | None  # where it is not in the series
    mni_from_ras: FloatArray  # 4 x 4, the true alignment except for the head's warp
    conditions: Conditions
    age_years: float


def _make_fine_grid(grid: Grid) -> Grid:
    """Return `grid` with two samples per slice, and padding slices."""
    (x, y, z) = grid.shape
    (dx, dy, dz) = grid.spacing_mm
    return Grid((x, y, 2 * (z + 2 * _PADDING_SLICES)), (dx, dy, dz / 2))


def _compute_perfusion(head: Head, protocol: Protocol, conditions: Conditions, time_s: FloatArray) -> FloatArray:
    """Compute control minus label, as a fraction of grey matter's M0."""
    # Later slices are read later, so a delay has to be that much longer to show.
    late_s = conditions.late_arrival_s + float(protocol.slice_times_s.mean())
    arrival_factor = late_s / float(np.average(head.arrival_s, weights=head.tissues[0]))
    arrival_s = head.arrival_s * (1 + (arrival_factor - 1) * np.tensordot(conditions.late, head.supply, 1))
    arrival_s *= _PULSED_ARRIVAL_FACTOR if protocol.pulsed else 1
    timing = protocol.labelling_duration_s, time_s, protocol.pulsed
    signal = compute_arterial_signal(head.arterial_volume, _ARTERIAL_ARRIVAL_FACTOR * arrival_s, *timing)
    for tissue, relative_arrival, t1_s in _PERFUSED:
        signal += head.tissues[tissue] * compute_tissue_signal(
            head.flow[tissue], relative_arrival * arrival_s, t1_s, *timing
        )
    if conditions.flattening:
        brain = head.tissues[:2].sum(axis=0)
        sigma = 12 / np.array(_make_fine_grid(protocol.grid).spacing_mm)
        flat = brain * ndimage.gaussian_filter(signal, sigma) / (ndimage.gaussian_filter(brain, sigma) + 1e-3)
        signal += conditions.flattening * (flat - signal)
    nominal = (_PULSED_EFFICIENCY if protocol.pulsed else _CONTINUOUS_EFFICIENCY) * (
        _SUPPRESSION_EFFICIENCY if protocol.suppressed else 1
    )
    return signal * np.tensordot(conditions.efficiency, head.supply, 1) * (nominal / PARTITION_ML_PER_G)


def acquire_slab(volume: FloatArray, grid: Grid, position_mm: FloatArray) -> FloatArray:
    """Move a `volume` on the fine grid by the (6,) `position_mm`, and sample it on `grid`.

    Three Fourier shears apply a small rigid motion without interpolation blur, which would differ between frames.
    """
    rotation = position_mm[3:] / HEAD_RADIUS_MM
    for axis in (2, 0, 1):
        current = _make_fine_grid(grid) if axis == 2 else grid
        coordinates = np.meshgrid(*current.axes_mm, indexing="ij", sparse=True)
        frequencies = as_float32(fft.rfftfreq(current.shape[axis], current.spacing_mm[axis]))
        phase = -2j * np.pi * frequencies.reshape([-1 if other == axis else 1 for other in range(3)])
        first = (axis + 1) % 3
        second = (axis + 2) % 3
        spectrum = fft.rfft(volume, axis=axis)
        spectrum *= np.exp(phase * (position_mm[axis] + rotation[first] * coordinates[second]))
        spectrum *= np.exp(-phase * rotation[second] * coordinates[first])
        volume = fft.irfft(spectrum, current.shape[axis], axis=axis)
        if axis == 2:
            volume = (volume[..., ::2] + volume[..., 1::2])[..., _PADDING_SLICES:-_PADDING_SLICES] / 2
    return volume


def _draw_coil_sensitivity(rng: np.random.Generator, grid: Grid) -> FloatArray:
    """Draw a receive array's sensitivity, which is highest near its elements."""
    x, y, z = np.meshgrid(*grid.axes_mm, indexing="ij", sparse=True)
    rim = np.minimum((x / 75) ** 2 + (y / 95) ** 2 + (np.maximum(z, 0) / 110) ** 2, 1.5)
    return as_float32(np.exp(rng.uniform(0.05, 0.35) * (rim - 0.5) + 0.06 * grid.draw_texture(rng, 55)))


def _draw_affine(rng: np.random.Generator, grid: Grid) -> FloatArray:
    """Draw the transform from the grid's millimetres to RAS: a tilted slab away from the isocentre."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(draw_clipped_normal(rng, 3) * [6, 1.5, 1.5], degrees=True).as_matrix()
    affine[:3, 3] = draw_clipped_normal(rng, 3) * [3, 10, 12]
    return affine


def simulate_scan(seed: Sequence[int], protocol: Protocol, artefacts: Mapping[str, float]) -> AslScan:
    """Simulate one scan, whose `artefacts` map reasons to severities from 0 to 1. Only `seed` determines the head."""
    conditions_rng, head_rng, rng = np.random.default_rng(seed).spawn(3)
    grid = protocol.grid
    fine = _make_fine_grid(protocol.grid)
    conditions = draw_conditions(conditions_rng, artefacts, 1 + 2 * len(protocol.plds_s))
    head = draw_head(head_rng, fine, grid.shape[2] * grid.spacing_mm[2] / 2 - conditions.headroom_mm)
    read_s = as_float32(np.interp(fine.axes_mm[2], grid.axes_mm[2], protocol.slice_times_s))
    dropout = 1 - head.air * (rng.uniform(0.8, 1) if protocol.is_2d else 0.2)
    blur = (0.3, 0.3, 0.5) if protocol.is_2d else (0.35, 0.35, rng.uniform(1.2, 2.6))  # T2 decay along an echo train
    ends = np.minimum(np.arange(fine.shape[2]), np.arange(fine.shape[2])[::-1])
    taper = as_float32(np.minimum(ends / 3, 1))  # the shears wrap around

    def apply_point_spread(volume: FloatArray) -> FloatArray:
        return np.asarray(ndimage.gaussian_filter(volume * dropout, blur, truncate=3)) * taper

    def compute_static_signal(recovered: FloatArray) -> FloatArray:
        brightness = _BRIGHTNESS_2D if protocol.is_2d else _BRIGHTNESS_3D
        return apply_point_spread(np.einsum("txyz,tz->xyz", head.tissues, brightness[:, None] * recovered))

    def compute_recovery(start: FloatArray, time_s: FloatArray | float) -> FloatArray:
        return 1 - (1 - start[:, None]) * np.exp(-time_s / _T1_S[:, None]) * np.ones_like(read_s)

    saturated = np.zeros(4, np.float32)
    m0 = compute_static_signal(compute_recovery(saturated, M0_REPETITION_S))
    suppressed = compute_recovery(_SUPPRESSION_RESIDUAL * rng.uniform(0.75, 1.3), read_s)
    recovered = suppressed if protocol.suppressed else compute_recovery(saturated, protocol.repetition_s)
    # Recovery from slice to slice belongs to the scanner, and must not move with the head.
    profile = recovered[0]
    slice_profile = as_float32(np.interp(grid.axes_mm[2], fine.axes_mm[2], recovered[0]))
    control = compute_static_signal(recovered) / profile
    start_s = 0 if protocol.pulsed else protocol.labelling_duration_s
    perfusion = {
        pld_s: apply_point_spread(_compute_perfusion(head, protocol, conditions, start_s + pld_s + read_s)) / profile
        for pld_s in set(protocol.plds_s)
    }

    at_rest = np.zeros(6, np.float32)
    physiological_sd = acquire_slab(
        apply_point_spread(head.tissues[0] + 0.6 * head.tissues[1] + 1.5 * head.tissues[2]), grid, at_rest
    )
    physiological_sd *= _PHYSIOLOGICAL_NOISE_SD * np.exp(0.2 * draw_clipped_normal(rng)) * (0.85 + slice_profile)
    coil = _draw_coil_sensitivity(rng, grid) * conditions.sensitivity
    gain = rng.uniform(2500, 4000)
    thermal = _THERMAL_NOISE_SD * np.exp(0.17 * draw_clipped_normal(rng))
    displacements_mm = np.linalg.norm(np.diff(conditions.positions_mm, axis=0, prepend=0), axis=1).tolist()

    def acquire_frame(volume: FloatArray, scale: FloatArray | float, frame: int) -> FloatArray:
        signal = acquire_slab(volume, grid, conditions.positions_mm[frame]) * scale
        # Motion corrupts the suppression and the spin history, which no realignment undoes.
        bands = rng.standard_normal(grid.shape[2], np.float32) * (0.7 if protocol.is_2d else 0.2)
        motion_error = 0.002 * displacements_mm[frame] * (grid.draw_texture(rng, 25) + bands) / slice_profile.mean()
        signal *= 1 + motion_error + 0.0005 * rng.standard_normal()
        signal += physiological_sd * (grid.draw_texture(rng, 2.2) + 0.35 * grid.draw_texture(rng, 16))
        real, imaginary = thermal * rng.standard_normal((2, *grid.shape), np.float32)
        return np.rint(gain * np.sqrt((signal * coil + real) ** 2 + imaginary**2))

    frames = [acquire_frame(m0, 1.0, 0)]
    for pld_s in protocol.plds_s:
        for kind in protocol.order:
            label = perfusion[pld_s] * (1 + 0.06 * rng.standard_normal()) if kind == "label" else 0
            frames.append(acquire_frame(control - label, slice_profile, len(frames)))

    # Stored from right to left, as dcm2niix does.
    data = np.stack(frames).transpose(1, 2, 3, 0)[::-1]
    ras_from_grid = _draw_affine(rng, grid)
    grid_from_index = np.diag([*np.multiply(grid.spacing_mm, [-1, 1, 1]), 1])
    grid_from_index[:3, 3] = grid.axes_mm[0][-1], grid.axes_mm[1][0], grid.axes_mm[2][0]
    affine = ras_from_grid @ grid_from_index
    return AslScan(
        series=Image(data if protocol.includes_m0 else data[..., 1:], affine),
        m0=None if protocol.includes_m0 else Image(data[..., 0], affine),
        mni_from_ras=head.mni_from_grid @ np.linalg.inv(ras_from_grid),
        conditions=conditions,
        age_years=head.age_years,
    )
