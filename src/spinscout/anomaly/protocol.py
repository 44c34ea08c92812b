"""A model's offsets and powers, and the resampling of other exams' spectra to them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spinscout.anomaly.stroke_prior.slice_cells import squares
from spinscout.cest.corrections.b0 import OFFSET_TOLERANCE_PPM, interpolate_z
from spinscout.cest.series import SpectrumSet, ZSpectra, format_power
from spinscout.compute.blas import limit_blas_threads
from spinscout.core.image import BoolArray, FloatArray, IntArray, as_float32
from spinscout.errors import InputError
from spinscout.numerics.pca import compute_principal_axes

MARGIN_PPM = 0.3  # excluded at each end of the range, where B0 correction gives NaN in some voxels
MAX_MISSING_FRACTION = 0.2  # of the frames, in an exam or in a voxel
_MIN_OFFSET_COUNT = 4
_MIN_VOXEL_COVERAGE = 0.9  # the fraction of voxels that must have a frame for it to be used
_FIELD_TOLERANCE = 0.04  # relative; covers nominal against exact field strengths
_SATURATION_TOLERANCE = 0.025  # relative, for B1 and the saturation time
_MISMATCH_REMEDY = "Use a model trained on this protocol, or --healthy MASK"


@dataclass(frozen=True)
class Sample:
    """The voxels of one exam, on the frames of a protocol."""

    values: FloatArray  # (voxel, frame): the protocol's frames; NaN where one is missing
    noise: FloatArray  # (voxel,): SD before denoising
    mask: BoolArray  # (x, y, slice)
    measured: FloatArray  # the values without denoising

    @cached_property
    def usable(self) -> BoolArray:
        """The (voxel,) mask of spectra with at most `MAX_MISSING_FRACTION` of their frames missing."""
        usable = np.isfinite(self.values @ np.ones(self.values.shape[1], np.float32))
        usable[~usable] = np.isfinite(self.values[~usable]).mean(axis=1) >= 1 - MAX_MISSING_FRACTION
        return np.asarray(usable)

    @property
    def slices(self) -> int:
        """The number of slices that intersect the mask."""
        return int(self.mask.any(axis=(0, 1)).sum())

    def take(self, voxels: BoolArray) -> "Sample":
        """Return the sample restricted to the (voxel,) mask `voxels`."""
        mask = self.mask.copy()
        mask[self.mask] = voxels
        return Sample(self.values[voxels], self.noise[voxels], mask, self.measured[voxels])

    def bin_in_plane(self, bin_factor: int) -> tuple["Sample", IntArray]:
        """Average squares of `bin_factor` x `bin_factor` voxels. Also returns each voxel's row in the result."""
        mask, bin_indices, averaging = squares(np.argwhere(self.mask), bin_factor)
        values, noise, measured = (averaging @ array for array in (self.values, self.noise, self.measured))
        return Sample(values, noise / as_float32(np.sqrt(np.bincount(bin_indices))), mask, measured), bin_indices


@dataclass(frozen=True)
class Protocol:
    """The saturation parameters of the frames that a model was trained on."""

    offsets_ppm: tuple[tuple[float, ...], ...]  # for each power
    b1_ut: tuple[float | None, ...]
    time_s: float | None
    field_t: float | None
    relative_to_ppm: float | None  # the offset whose frames replace S0, if there is no reference frame
    duty_cycle: float | None = None  # unknown in the models of versions 0.1 and 0.2

    @classmethod
    def of(cls, spectra: SpectrumSet) -> "Protocol":
        """Select the frames that are `MARGIN_PPM` inside the range and finite in over 90% of the voxels."""
        usable = np.isfinite(spectra.values).any(axis=1)
        selected_offsets = []
        for power in spectra.powers:
            offsets = power.offsets_ppm
            is_inside = (offsets >= offsets[0] + MARGIN_PPM) & (offsets <= offsets[-1] - MARGIN_PPM)
            selected_offsets.append(
                tuple(
                    offsets[is_inside & (np.isfinite(power.values[usable]).mean(axis=0) > _MIN_VOXEL_COVERAGE)]
                    .round(4)
                    .tolist()
                )
            )
        if min(map(len, selected_offsets)) < _MIN_OFFSET_COUNT:
            raise InputError(
                f"fewer than {_MIN_OFFSET_COUNT} offsets are {MARGIN_PPM} ppm inside the sampled range, "
                "and close enough to others for B0 correction",
                "A detector needs a Z-spectrum with more offsets",
            )
        powers = tuple(power.b1_ut for power in spectra.powers)
        return cls(
            tuple(selected_offsets),
            powers,
            spectra.time_s,
            spectra.field_t,
            _get_reference_offset(spectra),
            spectra.duty_cycle,
        )

    @property
    def lengths(self) -> list[int]:
        """The offset count of each power."""
        return [len(offsets) for offsets in self.offsets_ppm]

    def split(self, values: FloatArray) -> list[FloatArray]:
        """Split (..., frame) values into one array per power."""
        return np.split(values, np.cumsum(self.lengths)[:-1], axis=-1)

    def build_smoothing_matrix(self) -> FloatArray:
        """Return a weighted (frame, frame) matrix that averages over a line width and partly over powers."""
        offsets = np.concatenate(self.offsets_ppm)
        powers = np.repeat(np.arange(len(self.b1_ut)), self.lengths)
        widths = 0.2 * np.maximum(np.abs(offsets + offsets[:, None]) / 8, 1) ** 3  # beyond 4 ppm there is only MT
        weights = np.exp(-0.5 * np.minimum(np.abs(offsets - offsets[:, None]) / widths, 8) ** 2)
        weights *= np.where(powers == powers[:, None], 1, 0.4)
        # Acidosis and tumours have most contrast at the amide offset; interpolation errors are largest near water.
        emphasis = 1 + 0.7 * np.exp(-2 * (offsets - 3.5) ** 2) - 0.2 * np.exp(-2 * offsets**2)
        return as_float32(weights / weights.sum(axis=0) * emphasis)

    def compute_slopes(self, spectrum: FloatArray) -> FloatArray:
        """Return the derivative of a (frame,) spectrum, per ppm."""
        return np.concatenate([np.gradient(*pair) for pair in zip(self.split(spectrum), self.offsets_ppm, strict=True)])

    def completed(self, spectra: SpectrumSet) -> "Protocol":
        """Fill unknown parameters from matching `spectra`, so that further exams are checked against them."""
        powers = tuple(expected or actual.b1_ut for expected, actual in zip(self.b1_ut, spectra.powers, strict=True))
        return replace(
            self, b1_ut=powers, time_s=self.time_s or spectra.time_s, field_t=self.field_t or spectra.field_t
        )

    def check(
        self,
        b1_ut: tuple[float | None, ...],
        time_s: float | None,
        field_t: float | None,
        name: str = "the model",
        *,
        duty_cycle: float | None = None,
    ) -> None:
        """Raise InputError if the field, saturation time or powers differ. Unknown values are not compared."""

        def exceeds_tolerance(expected: float | None, actual: float | None, tolerance: float) -> bool:
            return bool(expected and actual and abs(expected - actual) > tolerance * expected)

        differences = []
        if exceeds_tolerance(self.field_t, field_t, _FIELD_TOLERANCE):
            differences.append(f"its field is {field_t:.3g} T, not {self.field_t:.3g} T")
        if len(b1_ut) != len(self.b1_ut) or any(
            exceeds_tolerance(*pair, _SATURATION_TOLERANCE) for pair in zip(self.b1_ut, b1_ut, strict=True)
        ):
            expected, actual = (", ".join(map(format_power, powers)) for powers in (self.b1_ut, b1_ut))
            differences.append(f"its saturation power (B1) is {actual}, not {expected}")
        if exceeds_tolerance(self.duty_cycle, duty_cycle, _SATURATION_TOLERANCE):
            differences.append(f"its duty cycle is {duty_cycle:.2f}, not {self.duty_cycle:.2f}")
        # Without a duty cycle, a stored time may be the sum of the pulses alone, as in versions 0.1 and 0.2.
        pulse_time_s = time_s * duty_cycle if time_s and duty_cycle and not self.duty_cycle else time_s
        if all(exceeds_tolerance(self.time_s, each, _SATURATION_TOLERANCE) for each in (time_s, pulse_time_s)):
            differences.append(f"its saturation time is {time_s:g} s, not {self.time_s:g} s")
        if differences:
            raise InputError(f"its protocol is not that of {name}: {'; '.join(differences)}", _MISMATCH_REMEDY)

    @limit_blas_threads
    def sample(self, spectra: SpectrumSet, measured: SpectrumSet, name: str = "the model") -> Sample:
        """Resample denoised `spectra` and undenoised `measured` spectra to this protocol's frames.

        Raises:
            InputError: The saturation parameters, normalisation or offset range differ from those of `name`.
        """
        self.check(
            tuple(power.b1_ut for power in spectra.powers),
            spectra.time_s,
            spectra.field_t,
            name,
            duty_cycle=spectra.duty_cycle,
        )
        if (expected := self.relative_to_ppm) != (actual := _get_reference_offset(spectra)):
            references = ["S0" if ppm is None else f"the frames at {ppm:g} ppm" for ppm in (actual, expected)]
            raise InputError(f"it is normalised by {references[0]}, and {name} by {references[1]}", _MISMATCH_REMEDY)
        values = self._resample(spectra, name)
        measured_values = values if measured is spectra else self._resample(measured, name, values)
        return Sample(values, _estimate_noise(measured), spectra.mask, measured_values)

    def _resample(self, spectra: SpectrumSet, name: str, denoised: FloatArray | None = None) -> FloatArray:
        """Interpolate `spectra` to this protocol's offsets, with the same missing values as `denoised`."""
        columns = []
        for power, offsets in zip(spectra.powers, self.offsets_ppm, strict=True):
            sampled = power.offsets_ppm
            if sampled[0] > offsets[0] + OFFSET_TOLERANCE_PPM or sampled[-1] < offsets[-1] - OFFSET_TOLERANCE_PPM:
                raise InputError(
                    f"its protocol is not that of {name}: its offsets span {sampled[0]:.3g} to {sampled[-1]:.3g} ppm, "
                    f"short of {offsets[0]:.3g} to {offsets[-1]:.3g} ppm",
                    _MISMATCH_REMEDY,
                )
            corrupted_offsets = _find_corrupted_offsets(power) if denoised is None else []
            for ppm, step in zip(offsets, np.gradient(offsets), strict=True):
                columns.append(
                    interpolate_z(power, ppm, widest_gap_ppm=max(1.1, 2.1 * step) if abs(ppm) < 4.6 else abs(ppm))
                )
                if abs(ppm) <= 5 and np.isnan(columns[-1]).all() and np.abs(sampled - ppm).min() > OFFSET_TOLERANCE_PPM:
                    raise InputError(
                        f"its offsets leave gaps, as at {ppm:g} ppm, too wide to resample to those of {name}",
                        _MISMATCH_REMEDY,
                    )
                if any(abs(ppm - offset) < 0.3 for offset in corrupted_offsets):
                    columns[-1] = np.full(len(power.values), np.nan)
        values = as_float32(np.column_stack(columns))
        is_missing = np.isnan(values).all(axis=0)
        if is_missing.mean() > MAX_MISSING_FRACTION:
            raise InputError(
                f"{is_missing.sum()} of the {len(is_missing)} frames required by {name} are missing or corrupted "
                f"(maximum {MAX_MISSING_FRACTION:.0%})",
                _MISMATCH_REMEDY,
            )
        return values if denoised is None else np.where(np.isnan(values + denoised), denoised, values)


def _find_corrupted_offsets(power: ZSpectra) -> list[float]:
    """Return the offsets of frames, away from water, that form a spike narrower than any CEST line."""
    offsets = power.offsets_ppm
    values = power.values[:: len(power.values) // 5000 + 1]
    spikes = np.nan_to_num(values[:, 1:-1] - (values[:, :-2] + values[:, 2:]) / 2)
    median_spikes = np.median(spikes, axis=0)
    sizes = np.quantile(np.abs(spikes - median_spikes), 0.8, axis=0)
    is_checked = (offsets[2:] - offsets[:-2] <= 0.7) & (np.abs(offsets[1:-1]) > 1.5)
    is_peak = (sizes >= np.r_[0, sizes[:-1]]) & (sizes >= np.r_[sizes[1:], 0])
    limits = np.maximum(
        0.012 - np.minimum(median_spikes, 0) / 2, 5 * np.median(sizes)
    )  # a narrow line varies with its depth
    return list(offsets[1:-1][is_checked & is_peak & (sizes > limits)])


def impute_frame_medians(values: FloatArray) -> FloatArray:
    """Replace each non-finite element of (voxel, frame) `values` by the median of its frame."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return values
    return np.where(is_finite, values, np.nanmedian(np.where(is_finite.any(axis=0), values, 0), axis=0))


def compute_inverse_variance_weights(noise: FloatArray) -> FloatArray:
    """Return a weight per noise SD: 1 up to 1.14 times the median SD, then proportional to 1 / variance."""
    return np.asarray(np.clip(1.3 * ((np.median(noise) + 1e-4) / (noise + 1e-4)) ** 2, 1e-3, 1))


def _get_reference_offset(spectra: SpectrumSet) -> float | None:
    return round(float(np.abs(spectra.powers[0].offsets_ppm).max()), 1) if spectra.relative else None


def _estimate_noise(measured: SpectrumSet) -> FloatArray:
    """Estimate each voxel's noise SD from its residual after the exam's leading principal components."""
    values = measured.values
    rows = np.isfinite(values).any(axis=1)
    values = impute_frame_medians(values[:, np.isfinite(values[rows]).mean(axis=0) > _MIN_VOXEL_COVERAGE])
    values -= values[rows].mean(axis=0)
    minor_axes = compute_principal_axes(values[rows])[1][:, values.shape[1] // 3 :]
    return as_float32(np.where(rows, np.sqrt(((values @ minor_axes) ** 2).mean(axis=1)), np.nan))
