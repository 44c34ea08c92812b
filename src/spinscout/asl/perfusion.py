"""A scan's perfusion map, in the most quantitative unit that its parameters allow, and its alignment to MNI152."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import ndimage

from spinscout.asl import rodent
from spinscout.asl.metrics.validity import find_unlabelled_repeats
from spinscout.asl.registration.alignment import MIN_TEMPLATE_MATCH, ORIENTATION_FAILURE, Alignment, align_to_template
from spinscout.asl.registration.template import MIN_TISSUE_FRACTION, load_template
from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import Acquisition, VolumeType
from spinscout.asl.series.kinetics import can_fit_kinetics, fit_kinetics
from spinscout.asl.series.subtraction import Subtraction
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import BoolArray, FloatArray, Image, as_float32
from spinscout.numerics.smoothing import smooth_finite_voxels

_M0_FWHM_MM = 5.0  # as the consensus paper recommends
_MIN_RELATIVE_M0 = 0.15  # of the brain's median; dividing by less amplifies noise
_MIN_M0_COVERAGE = 0.5  # of the brain's voxels; an M0 that covers less is not used
_HEAD_MARGIN_MM = 12.0  # allows for the error of an affine alignment


class PerfusionUnit(StrEnum):
    """The unit of a perfusion map. The values are part of the stored protocol names."""

    CBF = "ml/100 g/min"
    PERCENT_OF_M0 = "% of M0"
    PERCENT_OF_CONTROL = "% of control"
    ARBITRARY = "arbitrary units"


@dataclass(frozen=True, kw_only=True)
class Perfusion:
    """A perfusion map and its masks, on the scan's grid.

    Attributes:
        difference: The mean of the late-PLD repeats, in the series' unit.
        is_late: (repeat,) whether the repeat is included in `difference`.
        scale: (x, y, slice) factor from the series' unit to `unit`; NaN where there is no measurement.
        unit: The unit of `image`.
        is_unlabelled: (repeat,) whether the repeat has a PLD without any label, and is therefore not used.
        image: The perfusion map in `unit`: the kinetic model's CBF if it was fitted, else `difference` times `scale`.
        att_s: (x, y, slice) arterial transit time, if the kinetic model was fitted.
        alignment: The alignment to MNI152; None for a rodent, whose masks come from its images.
        head_mask: The template's brain, dilated by a margin.
        brain_mask: The measured voxels in the template's brain.
        grey_mask: The measured voxels in the template's grey matter.
        diagnostics: The findings of the quantification.
    """

    difference: Image
    is_late: BoolArray
    scale: FloatArray
    unit: PerfusionUnit
    is_unlabelled: BoolArray
    image: Image
    att_s: FloatArray | None
    alignment: Alignment | None
    head_mask: BoolArray
    brain_mask: BoolArray
    grey_mask: BoolArray
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class _Calibration:
    scale: FloatArray
    unit: PerfusionUnit
    unmet_requirements: tuple[str, ...] = ()  # why the unit is not CBF


def quantify_perfusion(subtraction: Subtraction, acquisition: Acquisition, *, is_rodent: bool = False) -> Perfusion:
    """Average the late-PLD repeats, align the mean to MNI152, calibrate it, and fit the kinetics of several PLDs."""
    is_late = cbf.select_late_plds(acquisition, subtraction.volume_indices)
    difference = subtraction.repeats.with_data(subtraction.repeats.data[..., is_late].mean(axis=3))
    alignment = None
    if is_rodent:
        head_mask, brain_mask = rodent.compute_masks(difference, subtraction.anatomy)
        grey_mask = brain_mask
    else:
        alignment = _align_scan(difference, subtraction.anatomy)
        head_mask, brain_mask, grey_mask = _project_template_masks(difference, alignment)

    is_unlabelled = find_unlabelled_repeats(subtraction, acquisition, grey_mask)
    volume_indices = subtraction.volume_indices[~is_unlabelled]
    if is_unlabelled.any():
        is_late = np.isin(subtraction.volume_indices, volume_indices[cbf.select_late_plds(acquisition, volume_indices)])
        difference = difference.with_data(subtraction.repeats.data[..., is_late].mean(axis=3))
    calibration = _calibrate_signal(subtraction, acquisition, is_late, brain_mask)
    # Contiguous zeros are a masked background, not a measurement. Isolated zeros are clipped negative values.
    is_zero = (difference.data if subtraction.control is None else subtraction.control) == 0
    scale = np.where(ndimage.binary_opening(is_zero, np.ones((3, 3, 3), bool)), np.nan, calibration.scale)
    diagnostics = _describe_calibration(calibration, subtraction, acquisition)

    values = difference.data * scale
    att_s = None
    late_indices = subtraction.volume_indices[is_late]
    is_difference = subtraction.source_type in (VolumeType.CONTROL, VolumeType.DIFFERENCE)
    if is_difference and can_fit_kinetics(acquisition, volume_indices):
        repeats = subtraction.repeats.with_data(subtraction.repeats.data[..., ~is_unlabelled])
        mask = (head_mask & np.isfinite(difference.data)) | grey_mask
        fit = fit_kinetics(repeats, acquisition, volume_indices, mask=mask, grey_mask=grey_mask)
        att_s = fit.att_s
        if calibration.unit == PerfusionUnit.CBF:
            values = as_float32(fit.amplitude * scale * cbf.compute_signal_per_cbf(acquisition, late_indices))
        message = f"The kinetic model was fitted to all PLDs, with a T1 of {fit.label_t1_s:.2f} s after arrival."
        diagnostics.append(Diagnostic("kinetics-fitted", "info", message))
    if len(late_indices) < len(volume_indices):
        first_pld_s = acquisition.plds_s[late_indices].min()
        plds = f"the PLDs of {first_pld_s:g} s and longer" if np.isfinite(first_pld_s) else "the later half of the PLDs"
        diagnostics.append(Diagnostic("early-plds-excluded", "info", f"The quality metrics use {plds}."))
    return Perfusion(
        difference=difference,
        is_late=is_late,
        scale=scale,
        unit=calibration.unit,
        is_unlabelled=is_unlabelled,
        image=difference.with_data(values),
        att_s=att_s,
        alignment=alignment,
        head_mask=head_mask,
        brain_mask=brain_mask,
        grey_mask=grey_mask,
        diagnostics=tuple(diagnostics),
    )


def _project_template_masks(difference: Image, alignment: Alignment) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the masks of the head, the brain and the grey matter."""
    template = load_template()
    measured_mask = np.isfinite(difference.data)
    anatomy = Image(np.stack([template.depth_mm, template.grey], axis=3), alignment.mni_to_scan @ template.grid.affine)
    depth_mm, grey_fraction = np.moveaxis(anatomy.resample_to_grid(difference).data, 3, 0)
    head_mask = depth_mm > -_HEAD_MARGIN_MM
    grey_mask = measured_mask & (grey_fraction > MIN_TISSUE_FRACTION)
    if not grey_mask.any():
        return head_mask, measured_mask, measured_mask
    return head_mask, measured_mask & (depth_mm > 0), grey_mask


def _describe_calibration(
    calibration: _Calibration, subtraction: Subtraction, acquisition: Acquisition
) -> list[Diagnostic]:
    if calibration.unmet_requirements:
        message = f"CBF was not quantified: {'; '.join(calibration.unmet_requirements)}."
        return [Diagnostic("cbf-not-quantified", "warning", message)]
    if subtraction.source_type != VolumeType.CBF and not acquisition.labelling_efficiency:
        return [Diagnostic("efficiency-assumed", "info", cbf.describe_default_efficiency(acquisition))]
    return []


def _calibrate_signal(
    subtraction: Subtraction, acquisition: Acquisition, is_late: BoolArray, brain_mask: BoolArray
) -> _Calibration:
    identity = np.ones(brain_mask.shape, np.float32)
    if subtraction.source_type == VolumeType.CBF:
        return _Calibration(identity, PerfusionUnit.CBF)
    if subtraction.source_type == VolumeType.MAP:
        cause = "the map's unit is unknown (put `cbf` in its name, or Units in a sidecar)"
        return _Calibration(identity, PerfusionUnit.ARBITRARY, (cause,))

    late_indices = subtraction.volume_indices[is_late]
    unmet = tuple(cbf.list_unmet_requirements(acquisition, late_indices))
    if not acquisition.is_order_known:
        unmet += ("the control/label order is unknown",)
    if not subtraction.is_scale_known:
        cause = "NumberOfExcitations is missing, by which GE's difference image is scaled"
        return _Calibration(identity, PerfusionUnit.ARBITRARY, (cause, *unmet))
    if subtraction.m0 is not None:
        m0 = smooth_finite_voxels(subtraction.m0.data, subtraction.repeats.spacing_mm, _M0_FWHM_MM)
        m0_mask = brain_mask & (m0 > 0)
        if m0_mask.sum() > _MIN_M0_COVERAGE * brain_mask.sum():
            m0 = np.where(m0 > _MIN_RELATIVE_M0 * np.median(m0[m0_mask]), m0, np.nan)
            if unmet:
                return _Calibration(100 / m0, PerfusionUnit.PERCENT_OF_M0, unmet)
            scale = as_float32(1 / m0 / cbf.compute_signal_per_cbf(acquisition, late_indices))
            return _Calibration(scale, PerfusionUnit.CBF)

    unmet = ("no usable M0 image was found", *unmet)
    # Background suppression alters the control's contrast, so only its median is used, to cancel the receiver gain.
    control_median = 0.0 if subtraction.control is None else float(np.median(subtraction.control[brain_mask]))
    if control_median > 0:
        return _Calibration(identity * 100 / control_median, PerfusionUnit.PERCENT_OF_CONTROL, unmet)
    return _Calibration(identity, PerfusionUnit.ARBITRARY, unmet)


def _align_scan(difference: Image, anatomy: FloatArray | None) -> Alignment:
    measured_mask = np.isfinite(difference.data)
    if anatomy is not None and np.isfinite(anatomy[measured_mask]).any() and np.nanstd(anatomy) > 0:
        return align_to_template([difference.with_data(anatomy), difference])
    # NaN around a masked brain is background, whereas a slice of NaN is missing data.
    filled = np.where(measured_mask.any(axis=(0, 1)), np.where(measured_mask, difference.data, 0), np.nan)
    alignment = align_to_template([difference.with_data(filled)])
    if alignment.template_match < MIN_TEMPLATE_MATCH and np.nan_to_num(filled).any():
        # The magnitude of a map that is dominated by noise or motion still outlines the brain.
        magnitude = np.abs(filled)
        magnitude = np.minimum(magnitude, np.median(magnitude[magnitude > 0]))
        fallback = align_to_template([difference.with_data(magnitude), difference.with_data(filled)])
        return alignment if fallback.failure or alignment.failure == ORIENTATION_FAILURE else fallback
    return alignment
