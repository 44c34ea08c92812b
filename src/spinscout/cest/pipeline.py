"""From an exam to its corrected Z-spectra."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.alignment import AlignedExam, align_exam
from spinscout.cest.corrections.b1 import can_correct_b1, correct_b1
from spinscout.cest.corrections.water_frequency import B0Correction, correct_water_frequency
from spinscout.cest.exam import Exam
from spinscout.cest.mask import dilate_mask
from spinscout.cest.series import SpectrumSet
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import select_device
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image, scatter_to_grid
from spinscout.core.progress import ProgressCallback, ignore_progress, scale_progress
from spinscout.denoising.methods import denoise_frames
from spinscout.errors import attach_error_source
from spinscout.settings import CestSettings, Denoising, Device

_ALIGNMENT_TIME_FRACTION = 0.3  # of the correction's run time, for progress
_MIN_NOMINAL_B1 = 0.999  # B1 correction extrapolates by this much, for rounding


@dataclass(frozen=True)
class DenoisingStatistics:
    """What denoising removed.

    Attributes:
        rank: The number of spectral components kept.
        noise_removed: The RMS of the removed signal, as a fraction of S0.
        residual_structure: Its correlation between neighbouring voxels; 0 for white noise.
    """

    rank: int
    noise_removed: float
    residual_structure: float


@dataclass(frozen=True)
class Spectra:
    """An exam's corrected Z-spectra: the input of `fit_maps`, `train_model` and `detect_lesions`.

    Attributes:
        corrected: The spectra after every correction.
        measured: The same without denoising.
        b0_correction: Both before B1 correction, with the water frequencies.
        s0: The unsaturated image.
        aligned: The frames before denoising, with the mask, the field maps and the anatomy.
        denoise: The denoising method.
        denoising_statistics: What denoising removed; None without denoising.
        diagnostics: The findings of every step so far.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> offsets_ppm = np.linspace(-5, 5, 41)
        >>> z = np.tile(1 - 0.9 / (1 + offsets_ppm**2), (8, 8, 1))
        >>> spectra = ss.correct_spectra(ss.Exam.from_arrays(z, offsets_ppm, normalized=True), denoise="none")
        >>> spectra.values.shape, spectra.image.data.shape
        ((64, 41), (8, 8, 1, 41))
    """

    corrected: SpectrumSet
    measured: SpectrumSet
    b0_correction: B0Correction
    s0: Image
    aligned: AlignedExam
    denoise: Denoising
    denoising_statistics: DenoisingStatistics | None
    diagnostics: tuple[Diagnostic, ...]

    @property
    def mask(self) -> BoolArray:
        """(x, y, slice) voxels that were analysed."""
        return self.corrected.mask

    @property
    def values(self) -> FloatArray:
        """(voxel, frame) Z of the mask's voxels, ordered by power and then by offset."""
        return self.corrected.values

    @property
    def offsets_ppm(self) -> FloatArray:
        """(frame,) offsets of `values`."""
        return self.corrected.saturation.offsets_ppm

    @property
    def b1_ut(self) -> FloatArray:
        """(frame,) saturation amplitudes of `values`; NaN where unknown."""
        return self.corrected.saturation.b1_ut

    @property
    def image(self) -> Image:
        """`values` as (x, y, slice, frame), with NaN outside the mask."""
        return self.create_image(self.values)

    def create_image(self, values: FloatArray) -> Image:
        """Scatter (voxel, ...) values to the CEST grid, with NaN outside the mask. One column gives a 3D image."""
        columns = values[:, 0] if values.shape[1:] == (1,) else values
        return self.aligned.mask.with_data(scatter_to_grid(columns, self.mask))


@limit_blas_threads
def correct_spectra(
    exam: Exam,
    *,
    denoise: Denoising = "iris",
    motion: bool = True,
    register: bool = True,
    device: Device = "auto",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Spectra:
    """Correct steady state and motion, denoise, normalise, and correct B0 and B1, in that order.

    Args:
        exam: From `read_exam` or `Exam.from_arrays`.
        denoise: The denoising method, or "none".
        motion: Whether to correct rigid motion between frames.
        register: Whether to refine the headers' alignment of the T2W and diffusion scans.
        device: Where the denoiser runs.
        seed: The seed of the denoiser.
        progress: Receives progress events.

    Raises:
        InputError: If an option is invalid, or the frames or a companion image cannot be used.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> offsets_ppm = np.linspace(-5, 5, 41)
        >>> z = np.tile(1 - 0.9 / (1 + (offsets_ppm - 0.2) ** 2), (8, 8, 1))  # water at 0.2 ppm
        >>> spectra = ss.correct_spectra(ss.Exam.from_arrays(z, offsets_ppm, normalized=True), denoise="none")
        >>> float(spectra.offsets_ppm[np.nanargmin(spectra.values[0])])
        0.0
    """
    CestSettings(denoise=denoise, device=device, seed=seed)  # validates the options as the command does
    alignment_progress = scale_progress(progress, 0, _ALIGNMENT_TIME_FRACTION)
    aligned = align_exam(exam, motion=motion, register=register, progress=alignment_progress)
    correction_progress = scale_progress(progress, _ALIGNMENT_TIME_FRACTION, 1)
    return correct_aligned_exam(aligned, denoise=denoise, device=device, seed=seed, progress=correction_progress)


@limit_blas_threads
def correct_aligned_exam(
    aligned: AlignedExam, *, denoise: Denoising, device: Device, seed: int, progress: ProgressCallback = ignore_progress
) -> Spectra:
    """Run the steps of `correct_spectra` that follow alignment."""
    stack = aligned.stack
    torch_device = select_device(device)
    diagnostics = aligned.diagnostics
    if stack.prior_denoising and denoise != "none":
        denoise = "none"
        message = f"The series is already denoised by {stack.prior_denoising}, so it is not denoised again."
        diagnostics += (Diagnostic("already-denoised", "info", message),)
    with attach_error_source(aligned.metadata.source):
        denoised = None
        if denoise != "none":
            # The margin gives the voxels at the mask's edge their neighbours.
            region = aligned.mask.data | (dilate_mask(aligned.mask.data | aligned.default_mask) & stack.tissue)
            offsets_ppm = stack.saturation.line_positions_ppm
            denoised = denoise_frames(stack.image.data, denoise, region, offsets_ppm, torch_device, seed, progress)
        frames = denoised.frames if denoised else stack.image.data
        b0_correction = correct_water_frequency(stack, frames, aligned.mask.data, aligned.field_map)
    s0 = stack.compute_s0(frames)
    statistics = None
    if denoised:
        s0_level = 1.0 if stack.saturation.normalized else float(np.nanmean(s0[aligned.mask.data]))
        statistics = DenoisingStatistics(denoised.rank, denoised.noise_removed / s0_level, denoised.residual_structure)
    corrected, measured, b1_diagnostics = _correct_b1(b0_correction, aligned.relative_b1)
    if not (stack.image.data[aligned.mask.data] < 0).any():
        is_denoised = measured is not corrected
        corrected = _clip_negative_values(corrected)
        measured = _clip_negative_values(measured) if is_denoised else corrected
    return Spectra(
        corrected=corrected,
        measured=measured,
        b0_correction=b0_correction,
        s0=stack.image.with_data(s0),
        aligned=aligned,
        denoise=denoise,
        denoising_statistics=statistics,
        diagnostics=diagnostics + b0_correction.diagnostics + b1_diagnostics,
    )


def _clip_negative_values(spectra: SpectrumSet) -> SpectrumSet:
    """Remove the undershoot of an interpolated water dip, which magnitude data cannot have."""
    return replace(spectra, powers=tuple(power.with_values(np.maximum(power.values, 0)) for power in spectra.powers))


def _correct_b1(
    b0_correction: B0Correction, relative_b1: FloatArray | None
) -> tuple[SpectrumSet, SpectrumSet, tuple[Diagnostic, ...]]:
    """Return the denoised and the measured spectra at the nominal powers, where the exam allows it."""
    spectra = b0_correction.spectra
    measured = b0_correction.measured
    if relative_b1 is None:
        return spectra, measured, ()
    if spectra.relative or not can_correct_b1(spectra.powers):
        message = "B1 is not corrected: that needs S0, and two or more known powers with the same offsets."
        return spectra, measured, (Diagnostic("b1-not-corrected", "warning", message),)
    low_fraction = np.mean(relative_b1 < _MIN_NOMINAL_B1)
    message = f"B1 is corrected. The highest power is NaN where B1 is below nominal ({low_fraction:.0%} of the mask)."
    corrected = replace(spectra, powers=correct_b1(spectra.powers, relative_b1))
    return (
        corrected,
        corrected if measured is spectra else replace(measured, powers=correct_b1(measured.powers, relative_b1)),
        (Diagnostic("b1-corrected", "info", message),),
    )
