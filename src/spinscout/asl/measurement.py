"""The maps and quality metrics of one scan, computed without reference to other scans."""

from dataclasses import dataclass, field, replace

import numpy as np

from spinscout.asl import rodent
from spinscout.asl.description import Parameter, format_protocol, list_parameters
from spinscout.asl.metrics import mni, qei, rim, spatial, temporal, texture
from spinscout.asl.metrics.validity import Defect, compute_clipped_fraction
from spinscout.asl.perfusion import Perfusion, PerfusionUnit, quantify_perfusion
from spinscout.asl.registration.template import load_template
from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import Acquisition, AslSeries, InterpretationError, VolumeType
from spinscout.asl.series.interpretation import CONTEXT_REMEDY, interpret_series
from spinscout.asl.series.m0 import shows_background_suppression
from spinscout.asl.series.subtraction import Subtraction, subtract_series
from spinscout.asl_results import IMPLAUSIBLE_SCALE, POOR_LABELLING
from spinscout.compute.blas import limit_blas_threads
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray, Image
from spinscout.numerics.smoothing import smooth_finite_voxels

# In ml/100 g/min. A higher mean implies that M0 and the series have different scale factors.
_MAX_HUMAN_CBF = 200.0
_MAX_RODENT_CBF = 800.0
# Without label, the SNR falls along with CBF. A low CBF with a good SNR therefore implies a scale factor too.
_MAX_MISSCALED_CBF = 10.0
_MIN_MISSCALED_SNR = 5.0
_MNI_MARGIN_MM = 5  # the MNI map extends this far outside the template's brain
_MAX_NORMALISED_VALUE = 50  # in units of mean grey matter; bounds the MNI map of a degenerate scan


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The quality metrics of one scan.

    Attributes:
        protocol: A description of the acquisition. Scans are compared only if it is identical.
        metrics: The metrics that could be computed, by the names in `METRIC_LABELS`.
        alignment_failure: The cause of a failed alignment to MNI152; empty on success.
        is_rodent: Whether the scan has a rodent's size, so that the template was not used.
        defects: The faults that no metric describes.
        parameters: The acquisition's description.
        exclusions: The cause for each excluded volume, by its index.
        diagnostics: The findings of all steps, from reading onward.
        texture: The result of `measure_texture`; None without an alignment.
    """

    protocol: str
    metrics: dict[str, float]
    alignment_failure: str = ""
    is_rodent: bool = False
    defects: tuple[Defect, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    exclusions: dict[int, str] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    texture: Image | None = field(default=None, compare=False)

    @property
    def has_perfusion(self) -> bool:
        """Whether the grey-matter signal is positive."""
        return self.metrics.get("gm_level", 1) > 0


@dataclass(frozen=True, kw_only=True)
class ScanMaps:
    """The images and motion estimates of one scan.

    Attributes:
        difference: Mean control - label; None if the input is a precomputed CBF or perfusion map.
        perfusion: CBF in ml/100 g/min if `is_cbf`; otherwise normalised to a grey-matter mean of 1.
        is_cbf: Whether `perfusion` is quantitative.
        att: The arterial transit time in s; None unless the kinetic model was fitted.
        perfusion_mni: The late-PLD map on the template's grid, with a grey-matter mean of 1; None for a rodent.
        anatomy_mni: The image that was aligned, on the same grid.
        motion_parameters: (volume, 6) rigid parameters in mm; None without control/label pairs.
    """

    difference: Image | None
    perfusion: Image
    is_cbf: bool
    att: Image | None
    perfusion_mni: Image | None = None
    anatomy_mni: Image | None = None
    motion_parameters: FloatArray | None


@limit_blas_threads
def measure_series(series: AslSeries) -> tuple[Measurement, ScanMaps]:
    """Compute the quality metrics and the maps of one series.

    Raises:
        InterpretationError: If the volume order is unknown, or the description contradicts the images.
    """
    series = interpret_series(series)
    is_rodent = rodent.has_rodent_size(series.image.grid_shape, series.image.affine)
    subtraction = subtract_series(rodent.magnify_series(series) if is_rodent else series)
    acquisition = _infer_suppression(series.acquisition, subtraction)
    perfusion = quantify_perfusion(subtraction, acquisition, is_rodent=is_rodent)
    smoothed, grey_values, failure = _smooth_perfusion(perfusion)
    if not failure:  # a phantom has no perfusion in any order, and is flagged
        _validate_order(acquisition, subtraction, grey_values)
    diagnostics = [*series.diagnostics, *subtraction.diagnostics, *perfusion.diagnostics]
    if failure:
        diagnostics.append(Diagnostic("alignment-failed", "warning", f"Alignment to MNI152 failed: {failure}."))
    if is_rodent:
        message = "The scan has a rodent's size, so only the metrics that need no template were computed."
        diagnostics.append(Diagnostic("rodent", "info", message))

    grey_mean = float(grey_values.mean())
    is_calibrated = perfusion.unit == PerfusionUnit.CBF and not failure
    is_cbf = is_calibrated and abs(grey_mean) < (_MAX_RODENT_CBF if is_rodent else _MAX_HUMAN_CBF)
    if is_rodent:
        subtraction = _demagnify_motion(subtraction)
    metrics = temporal.compute_motion_metrics(subtraction)
    if perfusion.alignment:
        metrics["template_match"] = perfusion.alignment.template_match
    defects = []
    if not failure:
        metrics |= _compute_signal_metrics(subtraction, perfusion, acquisition, grey_mean, is_cbf=is_cbf)
        metrics |= _compute_map_metrics(subtraction, perfusion, acquisition, smoothed, grey_values, is_cbf=is_cbf)
        defects = _list_unlabelled_plds(subtraction, perfusion, acquisition)
        defects += _list_scale_defects(grey_mean, metrics, is_withheld=not is_cbf) if is_calibrated else []
    unit = PerfusionUnit.ARBITRARY if is_calibrated and not is_cbf and grey_mean > 0 else perfusion.unit
    measurement = Measurement(
        protocol=format_protocol(series, subtraction, unit),
        metrics={name: float(value) for name, value in metrics.items() if np.isfinite(value)},
        alignment_failure=failure,
        is_rodent=is_rodent,
        defects=tuple(defects),
        parameters=list_parameters(acquisition, subtraction),
        exclusions=_list_exclusions(series, subtraction, perfusion),
        diagnostics=(*diagnostics, *(Diagnostic("defect", "warning", defect.message) for defect in defects)),
        texture=texture.measure_texture(subtraction, perfusion) if perfusion.alignment and not failure else None,
    )
    normaliser = mni.compute_normaliser(grey_values)
    return measurement, _build_maps(series.image, subtraction, perfusion, normaliser, is_cbf=is_cbf, failure=failure)


def _infer_suppression(acquisition: Acquisition, subtraction: Subtraction) -> Acquisition:
    if acquisition.is_background_suppressed is None and subtraction.m0 and subtraction.control is not None:
        is_suppressed = shows_background_suppression(subtraction.m0, subtraction.control)
        return acquisition.with_values("the ratio of control to M0", is_background_suppressed=is_suppressed)
    if acquisition.is_background_suppressed is None and (acquisition.vendor, acquisition.readout) == ("GE", "3D"):
        return acquisition.with_values("the sequence's default", is_background_suppressed=True)
    return acquisition


def _smooth_perfusion(perfusion: Perfusion) -> tuple[FloatArray, FloatArray, str]:
    """Return the smoothed late-PLD map, its grey-matter values, and the cause if the alignment is unusable."""
    volume = perfusion.difference.data * perfusion.scale
    if perfusion.alignment is None:
        smoothed = smooth_finite_voxels(volume, perfusion.difference.spacing_mm, qei.FWHM_MM)
        values = smoothed[perfusion.grey_mask & np.isfinite(smoothed)].astype(float)
        return smoothed, values if len(values) else np.zeros(1), ""
    smoothed = mni.transform_to_mni(perfusion, volume, fwhm_mm=qei.FWHM_MM)
    values = mni.extract_grey_values(smoothed)
    if len(values) < spatial.MIN_REGION_VOXELS:
        return smoothed, np.ones(1), perfusion.alignment.failure or "the scan does not cover the template's grey matter"
    return smoothed, values, perfusion.alignment.failure


def _validate_order(acquisition: Acquisition, subtraction: Subtraction, grey_values: FloatArray) -> None:
    if not acquisition.is_order_known:
        cause = "the volume order is not specified, and no control/label order shows perfusion"
        raise InterpretationError(cause, CONTEXT_REMEDY)
    if grey_values.mean() < -grey_values.std():
        is_paired = subtraction.source_type == VolumeType.CONTROL
        remedy = "Correct the aslcontext" if is_paired else "Give control - label"
        raise InterpretationError("the perfusion signal is negative, so control and label are swapped", remedy)


def _demagnify_motion(subtraction: Subtraction) -> Subtraction:
    if subtraction.motion_parameters is None or subtraction.displacements_mm is None:
        return subtraction
    return replace(
        subtraction,
        motion_parameters=subtraction.motion_parameters / rodent.MAGNIFICATION,
        displacements_mm=subtraction.displacements_mm / rodent.MAGNIFICATION,
    )


def _compute_signal_metrics(
    subtraction: Subtraction, perfusion: Perfusion, acquisition: Acquisition, grey_mean: float, *, is_cbf: bool
) -> dict[str, float]:
    metrics = temporal.compute_repeat_metrics(subtraction, perfusion, acquisition.plds_s[subtraction.volume_indices])
    metrics |= {"gm_level": grey_mean, "clipped_share": compute_clipped_fraction(subtraction, perfusion.grey_mask)}
    if perfusion.unit == PerfusionUnit.CBF and subtraction.m0:
        # References store these two without the loss of label to background suppression.
        for name in ("gm_level", "noise"):
            metrics[name] *= cbf.compute_suppression_efficiency(acquisition)
    mask = perfusion.grey_mask & np.isfinite(perfusion.scale)
    if subtraction.m0 and mask.any() and perfusion.unit in (PerfusionUnit.CBF, PerfusionUnit.PERCENT_OF_M0):
        signal = perfusion.difference.data[mask].sum() / subtraction.m0.data[mask].sum()
        metrics["signal_percent_of_m0"] = float(100 * signal)
    if is_cbf:
        metrics["gm_cbf"] = grey_mean if perfusion.att_s is None else _compute_grey_mean(perfusion)
    if perfusion.att_s is not None and np.isfinite(perfusion.att_s[mask]).any():
        metrics["gm_att_s"] = float(np.nanmedian(perfusion.att_s[mask]))
    return metrics


def _compute_grey_mean(perfusion: Perfusion) -> float:
    """Average the fitted CBF as the late-PLD map is averaged."""
    if perfusion.alignment is None:
        return float(np.nanmean(perfusion.image.data[perfusion.grey_mask]))
    smoothed = mni.transform_to_mni(perfusion, perfusion.image.data, fwhm_mm=qei.FWHM_MM)
    return float(mni.extract_grey_values(smoothed).mean())


def _compute_map_metrics(
    subtraction: Subtraction,
    perfusion: Perfusion,
    acquisition: Acquisition,
    smoothed: FloatArray,
    grey_values: FloatArray,
    *,
    is_cbf: bool,
) -> dict[str, float]:
    metrics = {"negative_share": float((grey_values < 0).mean())}
    if perfusion.alignment:
        metrics |= mni.compute_qei_metrics(smoothed, is_cbf=is_cbf)
        metrics |= rim.compute_rim_metrics(smoothed / mni.compute_normaliser(grey_values))
    if grey_values.mean() > 0:
        metrics["spatial_cov"] = float(grey_values.std()) / mni.compute_normaliser(grey_values)
        if perfusion.alignment:
            plds_s = acquisition.pld_keys[subtraction.volume_indices]
            metrics |= mni.compute_pattern_metrics(subtraction, perfusion, plds_s, smoothed)
    return metrics


def _list_unlabelled_plds(subtraction: Subtraction, perfusion: Perfusion, acquisition: Acquisition) -> list[Defect]:
    name = "inversion time" if acquisition.labelling_type == "PASL" else "PLD"
    return [
        Defect(POOR_LABELLING, f"The {name} of {pld_s:g} s shows no label, unlike its neighbours, and was excluded.")
        for pld_s in np.unique(acquisition.plds_s[subtraction.volume_indices[perfusion.is_unlabelled]])
    ]


def _list_scale_defects(grey_cbf: float, metrics: dict[str, float], *, is_withheld: bool) -> list[Defect]:
    if is_withheld:
        message = f"CBF was not quantified: a grey-matter mean of {grey_cbf:.0f} implies a missing scale factor."
    elif 0 < grey_cbf < _MAX_MISSCALED_CBF and metrics.get("snr", 0) > _MIN_MISSCALED_SNR:
        message = f"A grey-matter CBF of {grey_cbf:.2g} at an SNR of {metrics['snr']:.0f} implies a wrong scale factor."
    else:
        return []
    return [Defect(IMPLAUSIBLE_SCALE, message)]


def _list_exclusions(series: AslSeries, subtraction: Subtraction, perfusion: Perfusion) -> dict[int, str]:
    acquisition = series.acquisition
    causes = dict.fromkeys(acquisition.find_volumes(VolumeType.UNUSED).tolist(), "neither perfusion nor M0")
    if subtraction.motion_parameters is not None:
        indices = acquisition.find_volumes(VolumeType.CONTROL, VolumeType.LABEL)
        causes |= dict.fromkeys(indices[np.isnan(subtraction.motion_parameters[indices, 0])].tolist(), "unpaired")
    unlabelled_plds_s = acquisition.plds_s[subtraction.volume_indices[perfusion.is_unlabelled]]
    indices = acquisition.find_volumes(VolumeType.CONTROL, VolumeType.LABEL, VolumeType.DIFFERENCE)
    causes |= dict.fromkeys(indices[np.isin(acquisition.plds_s[indices], unlabelled_plds_s)].tolist(), "no label")
    return dict(sorted({**causes, **series.exclusions}.items()))


def _build_maps(
    grid: Image, subtraction: Subtraction, perfusion: Perfusion, normaliser: float, *, is_cbf: bool, failure: str
) -> ScanMaps:
    late_map = perfusion.difference.data * perfusion.scale
    native = perfusion.image.data if is_cbf else late_map / normaliser
    has_difference = subtraction.source_type in (VolumeType.CONTROL, VolumeType.DIFFERENCE)
    maps = ScanMaps(
        difference=grid.with_data(perfusion.difference.data) if has_difference else None,
        perfusion=grid.with_data(native if failure else np.where(perfusion.head_mask, native, np.nan)),
        is_cbf=is_cbf,
        att=None if perfusion.att_s is None or failure else grid.with_data(perfusion.att_s),
        motion_parameters=subtraction.motion_parameters,
    )
    if perfusion.alignment is None:
        return maps
    template = load_template()
    volume = mni.transform_to_mni(perfusion, late_map) / normaliser
    volume = np.clip(volume, -_MAX_NORMALISED_VALUE, _MAX_NORMALISED_VALUE)
    anatomy = subtraction.anatomy
    anatomy_mni = mni.transform_to_mni(perfusion, anatomy) if anatomy is not None and np.nanstd(anatomy) else volume
    return replace(
        maps,
        perfusion_mni=template.grid.with_data(
            volume if failure else np.where(template.depth_mm > -_MNI_MARGIN_MM, volume, np.nan)
        ),
        anatomy_mni=template.grid.with_data(anatomy_mni),
    )
