"""Scoring one exam, with a trained model or with a detector trained on its own healthy region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from spinscout.anomaly.model import Detector, VoxelScores
from spinscout.anomaly.protocol import Protocol, Sample
from spinscout.anomaly.region_search.ensemble import MAX_REGION_COUNT
from spinscout.anomaly.training import train_detector
from spinscout.cest.alignment import MaskKind
from spinscout.cest.companions import CompanionImage
from spinscout.cest.corrections.b0 import OFFSET_TOLERANCE_PPM
from spinscout.cest.exam import convert_volume
from spinscout.cest.pipeline import Spectra, correct_aligned_exam
from spinscout.cest.series import SpectrumSet
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import select_device
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, as_float32, scatter_to_grid
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress
from spinscout.core.results import THRESHOLD
from spinscout.errors import InputError, attach_error_source
from spinscout.lesions.model import LesionModel
from spinscout.lesions.options import check_healthy_reference
from spinscout.settings import Device

_MAX_GLOBAL_SHIFT_SD = 12  # healthy simulated rats, and one real rat from scan to scan, stay under 9
_HEALTHY_REGION_THRESHOLD_FACTOR = 1.3  # one part of a brain underestimates how much its other parts differ
_MAX_SPACING_FACTOR = 6  # between an exam and the model; beyond it, a header is in another unit
_BIN_FACTOR_ROUNDING = 0.6  # voxels are binned from 1.4 times finer than in training
_DRIVER_COUNT = 5  # the frames that are reported for each region
_SCORING_START_FRACTION = 0.98  # for progress: scoring is quick next to training or denoising


@dataclass(frozen=True)
class Driver:
    """A frame that contributes to a region's score.

    Attributes:
        offset_ppm: The frame's offset.
        b1_ut: Its saturation amplitude; NaN if unknown.
        fraction: Its fraction of the region's squared contrast.
    """

    offset_ppm: float
    b1_ut: float
    fraction: float


@dataclass(frozen=True)
class LesionRegion:
    """One region above the threshold.

    Attributes:
        voxel_count: Its size.
        strength: Its contrast as a multiple of the threshold.
        drivers: The frames that contribute most, in descending order.
    """

    voxel_count: int
    strength: float
    drivers: tuple[Driver, ...]


@dataclass(frozen=True)
class Detection:
    """The anomaly scores and lesions of one exam.

    Attributes:
        score: (x, y, slice) multiples of the threshold, so above 1 in a lesion; NaN outside the mask.
        expected: (voxel, frame) spectra that healthy tissue would have, on the frames of `Spectra.values`.
        frame_contributions: (frame,) each frame's fraction of the strongest region's contrast, if there is a region.
        regions: The regions above the threshold, the strongest first.
        detector: The kind of detector.
        global_shift_sd: The Mahalanobis distance of the exam's healthy tissue from the training exams.
        used_stroke_prior: Whether the test for faint strokes ran.
        diagnostics: The findings of scoring.
    """

    score: FloatArray
    expected: FloatArray
    frame_contributions: FloatArray | None
    regions: tuple[LesionRegion, ...]
    detector: str
    global_shift_sd: float
    used_stroke_prior: bool
    diagnostics: tuple[Diagnostic, ...]

    @property
    def lesion_mask(self) -> BoolArray:
        """(x, y, slice) voxels whose score is above the threshold."""
        return self.score > THRESHOLD


@limit_blas_threads
def detect_lesions(
    spectra: Spectra,
    model: LesionModel | None = None,
    *,
    healthy: ArrayLike | CompanionImage | None = None,
    device: Device = "auto",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Detection:
    """Compute each voxel's anomaly score and segment the regions above the threshold.

    Args:
        spectra: From `correct_spectra`.
        model: From `train_model` or `read_model`, trained on the same protocol.
        healthy: Instead of a model, (x, y, [slice]) voxels of this exam that are known to be healthy.
        device: Where the networks run.
        seed: The seed for training on `healthy`.
        progress: Receives progress events.

    Raises:
        InputError: If the exam's protocol differs from the model's, or its mask is too small.

    Examples:
        >>> import spinscout as ss
        >>> from spinscout.settings import SimulateSettings
        >>> from spinscout.workflows.simulate import simulate_cest
        >>> _ = simulate_cest("rats", SimulateSettings(healthy=3, stroke_2h=1, stroke_6h=0, stroke_24h=0))
        >>> names = ("healthy-01", "healthy-02", "healthy-03", "stroke-2h-01")
        >>> *controls, stroke = (ss.read_exam(f"rats/{name}", t2w="none", dwi="none") for name in names)
        >>> model = ss.train_model(controls, detector="mahalanobis", denoise="none")
        >>> detection = ss.detect_lesions(ss.correct_spectra(stroke, denoise="none"), model)
        >>> bool(detection.lesion_mask.any())
        True
    """
    check_healthy_reference(model, healthy)
    with attach_error_source(spectra.aligned.metadata.source):
        if model is not None:
            return _detect_with_model(spectra, model, device, seed, progress)
        if healthy is not None:
            return _detect_with_healthy_region(spectra, healthy, select_device(device), seed, progress)
    raise InputError("no healthy reference is given", "Give a model, or a mask as healthy", "detect_lesions")


def _detect_with_model(
    spectra: Spectra, model: LesionModel, device: Device, seed: int, progress: ProgressCallback
) -> Detection:
    aligned = spectra.aligned
    if aligned.is_mask_fallback and model.mask_kind is not MaskKind.TISSUE:
        raise InputError(
            f"no brain was found in it, and {model.description} was trained on a masked region, "
            "so all other tissue would be marked",
            "Give the region with --mask, or --mask tissue if the image contains nothing else",
        )
    diagnostics = []
    scored_spectra = spectra
    if model.denoising != spectra.denoise:
        message = f"The anomaly score uses the model's denoising, {model.denoising}."
        diagnostics.append(Diagnostic("model-denoising-used", "info", message))
        denoising_progress = scale_progress(progress, 0, _SCORING_START_FRACTION)
        scored_spectra = correct_aligned_exam(
            aligned, denoise=model.denoising, device=device, seed=seed, progress=denoising_progress
        )
    correction = scored_spectra.b0_correction
    sample = model.detector.protocol.sample(correction.spectra, correction.measured, model.description)
    bin_factor = 1
    if model.in_plane_spacing_mm and aligned.in_plane_spacing_mm:
        spacing_ratio = model.in_plane_spacing_mm / aligned.in_plane_spacing_mm
        _check_spacing_ratio(spacing_ratio, model)
        bin_factor = int(spacing_ratio + _BIN_FACTOR_ROUNDING)
    if bin_factor > 1:
        message = f"The anomaly score is of {bin_factor} x {bin_factor} binned voxels, to match the model's voxel size."
        diagnostics.append(Diagnostic("voxels-binned", "info", message))
    progress(ProgressEvent(_SCORING_START_FRACTION, "Scoring"))
    scores = model.detector.detect(sample, select_device(device), None, bin_factor)
    detection = _build_detection(model.detector, sample, scores, correction.spectra, spectra)
    return replace(detection, diagnostics=(*diagnostics, *detection.diagnostics))


def _check_spacing_ratio(spacing_ratio: float, model: LesionModel) -> None:
    """Reject an exam whose voxels are smaller or larger than the model's by about a factor of 10."""
    factor = max(spacing_ratio, 1 / spacing_ratio)
    if factor > _MAX_SPACING_FACTOR:
        comparison = "smaller" if spacing_ratio > 1 else "larger"
        raise InputError(
            f"its voxels are {factor:.3g} times {comparison} than those of {model.description}",
            "If one header was scaled by 10, as is common for rodents, use the same scale for all exams",
        )


def _detect_with_healthy_region(
    spectra: Spectra, healthy: ArrayLike | CompanionImage, device: torch.device, seed: int, progress: ProgressCallback
) -> Detection:
    if not isinstance(healthy, CompanionImage):
        healthy = convert_volume(healthy, spectra.aligned.mask, "healthy")
    is_healthy = spectra.aligned.select_voxels(healthy)
    correction = spectra.b0_correction
    protocol = Protocol.of(correction.spectra)
    sample = protocol.sample(correction.spectra, correction.measured)
    with attach_error_source(healthy.source):
        training_progress = scale_progress(progress, 0, _SCORING_START_FRACTION)
        detector = train_detector(
            [sample.take(is_healthy)], protocol, device=device, seed=seed, progress=training_progress
        )
    detector = replace(detector, threshold=_HEALTHY_REGION_THRESHOLD_FACTOR * detector.threshold)
    progress(ProgressEvent(_SCORING_START_FRACTION, "Scoring"))
    return _build_detection(detector, sample, detector.detect(sample, device, is_healthy), correction.spectra, spectra)


def _build_detection(
    detector: Detector, sample: Sample, scores: VoxelScores, scored: SpectrumSet, spectra: Spectra
) -> Detection:
    """Express a detector's output on the exam's grid and frames. `scored` are the spectra that it saw."""
    protocol = detector.protocol
    interpolation = _build_frame_interpolation(protocol, scored)
    offsets_ppm = np.concatenate(protocol.offsets_ppm)
    b1_ut = np.repeat(np.array(protocol.b1_ut, float), protocol.lengths)
    regions = tuple(
        LesionRegion(
            int(region.voxels.sum()),
            region.strength,
            tuple(
                Driver(float(offsets_ppm[frame]), float(b1_ut[frame]), float(region.drivers[frame]))
                for frame in np.argsort(-region.drivers)[:_DRIVER_COUNT]
            ),
        )
        for region in scores.regions
    )
    b1_correction = spectra.values - spectra.b0_correction.spectra.values
    return Detection(
        score=scatter_to_grid(scores.score, spectra.mask),
        expected=scored.values - scores.residual @ interpolation + b1_correction,
        frame_contributions=scores.regions[0].drivers @ interpolation if scores.regions else None,
        regions=regions,
        detector=detector.detector,
        global_shift_sd=scores.shift,
        used_stroke_prior=scores.knows_lesions,
        diagnostics=tuple(_diagnose_scores(detector, sample, scores)),
    )


def _diagnose_scores(detector: Detector, sample: Sample, scores: VoxelScores) -> Iterator[Diagnostic]:
    if missing_count := np.isnan(sample.values).all(axis=0).sum():
        message = f"The anomaly score excludes {missing_count} frames that are missing or corrupted."
        yield Diagnostic("frames-not-scored", "warning", message)
    if scores.is_cut_short:
        message = f"The search stopped at {MAX_REGION_COUNT} regions; there may be more."
        yield Diagnostic("region-limit-reached", "warning", message)
    if detector.known_lesions and not scores.knows_lesions:
        message = "The test for faint strokes is disabled: the exam was smoothed, or its slices are too small."
        yield Diagnostic("stroke-prior-disabled", "warning", message)
    if scores.shift > _MAX_GLOBAL_SHIFT_SD:
        message = (
            f"The whole mask is {scores.shift:.0f} SDs from the training exams. The score shows only differences "
            "within the mask, so check the protocol, and that the mask contains healthy tissue."
        )
        yield Diagnostic("global-shift", "warning", message)


def _build_frame_interpolation(protocol: Protocol, spectra: SpectrumSet) -> FloatArray:
    """Return the (model frame, exam frame) matrix of linear interpolation; NaN for exam frames outside the model's."""
    blocks = []
    unit_spectra_by_power = protocol.split(np.eye(sum(protocol.lengths)))
    for model_ppm, unit_spectra, power in zip(protocol.offsets_ppm, unit_spectra_by_power, spectra.powers, strict=True):
        exam_ppm = power.offsets_ppm
        is_outside = (exam_ppm < model_ppm[0] - OFFSET_TOLERANCE_PPM) | (
            exam_ppm > model_ppm[-1] + OFFSET_TOLERANCE_PPM
        )
        weights = [np.interp(exam_ppm, model_ppm, unit_spectrum) for unit_spectrum in unit_spectra]
        blocks.append(np.where(is_outside, np.nan, weights))
    return as_float32(np.concatenate(blocks, axis=1))
