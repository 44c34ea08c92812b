"""Voxelwise fit of Buxton's general kinetic model (1998) to multi-PLD data.

The model is linear in CBF, so the arterial transit time (ATT) is searched on a grid and no fit can fail to converge.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from spinscout.asl.series import cbf
from spinscout.asl.series.acquisition import Acquisition
from spinscout.core.image import BoolArray, FloatArray, Image, IntArray, as_float32, scatter_to_grid
from spinscout.numerics.smoothing import smooth_finite_voxels

_MIN_TIMING_COUNT = 3  # one more than the parameters
_ATT_STEP_S = 0.025
_MIN_INFLOW_S = 0.3  # the latest readout must follow the arrival by this time
_ATT_FWHM_MM = 6.0  # ATT varies slowly, and its noise would bias CBF
# A weak Gaussian prior, which decides where the PLDs do not. The means are those of BASIL.
_PRIOR_ATT_S = {"PCASL": 1.3, "CASL": 1.3, "PASL": 0.7}
_PRIOR_ATT_SD_S = 0.7
_MIN_SIGNAL_SDS = 3.0  # ATT is undefined where the fitted signal is weaker
# The label decays with a T1 between those of tissue and of blood, depending on how fast it leaves the capillaries.
_T1_CANDIDATE_COUNT = 9
_MIN_T1_TO_TISSUE_RATIO = 0.96  # venous outflow shortens the apparent T1
_T1_FIT_QUANTILE = 0.5  # the better perfused half of the grey matter has the least white matter and vascular delay


@dataclass(frozen=True, kw_only=True)
class KineticFit:
    """The fitted parameters, NaN outside the mask.

    Attributes:
        amplitude: (x, y, slice) CBF in ml/100 g/min times M0 in the series' unit.
        att_s: (x, y, slice) ATT; NaN where there is no signal.
        label_t1_s: The T1 of the label after its arrival, one value for the scan.
    """

    amplitude: FloatArray
    att_s: FloatArray
    label_t1_s: float


def can_fit_kinetics(acquisition: Acquisition, volume_indices: IntArray) -> bool:
    """Return whether the volumes have enough distinct timings, and all parameters of the model are known."""
    if cbf.list_unmet_requirements(acquisition, volume_indices):
        return False
    return len(_list_timings(acquisition, volume_indices)[0]) >= _MIN_TIMING_COUNT


def fit_kinetics(
    repeats: Image, acquisition: Acquisition, volume_indices: IntArray, *, mask: BoolArray, grey_mask: BoolArray
) -> KineticFit:
    """Fit CBF and ATT in each voxel, and the label's T1 in the grey matter as a whole.

    Args:
        repeats: (x, y, slice, repeat) control - label.
        acquisition: Parameters for which `can_fit_kinetics` is true.
        volume_indices: (repeat,) index in the series.
        mask: The voxels to fit, all of them finite.
        grey_mask: The grey matter, inside `mask`.
    """
    times = cbf.get_relaxation_times(acquisition)
    assert times
    timings_s, groups = _list_timings(acquisition, volume_indices)
    weights = np.sqrt(np.bincount(groups))
    means = [repeats.data[..., groups == group].mean(axis=3) for group in range(len(timings_s))]
    smoothed_means = [smooth_finite_voxels(mean, repeats.spacing_mm, _ATT_FWHM_MM) for mean in means]
    signals, smoothed = (np.stack(volumes, axis=3)[mask] * weights for volumes in (means, smoothed_means))
    slice_times_s = np.broadcast_to(0 if acquisition.slice_times_s is None else acquisition.slice_times_s, mask.shape)
    model = _Model(acquisition, timings_s, weights, times.blood_t1_s)
    offsets_s = slice_times_s[mask]

    is_grey = grey_mask[mask]
    levels = smoothed.sum(axis=1)
    is_selected = is_grey & (levels >= np.quantile(levels[is_grey], _T1_FIT_QUANTILE))
    candidates_s = np.linspace(_MIN_T1_TO_TISSUE_RATIO * times.tissue_t1_s, times.blood_t1_s, _T1_CANDIDATE_COUNT)
    errors = []
    for candidate_s in candidates_s:
        _, curves = model.search_att(smoothed[is_selected], offsets_s[is_selected], candidate_s, noise_variance=0)
        errors.append(np.mean(_compute_squared_errors(smoothed[is_selected], curves)))
    label_t1_s = float(candidates_s[np.argmin(errors)])
    noise_variance = float(min(errors)) / (len(timings_s) - 2)

    att_s, curves = model.search_att(smoothed, offsets_s, label_t1_s, noise_variance=noise_variance)
    norms = np.linalg.norm(curves, axis=1)
    has_signal = (smoothed * curves).sum(axis=1) / norms > _MIN_SIGNAL_SDS * np.sqrt(noise_variance)
    return KineticFit(
        amplitude=scatter_to_grid((signals * curves).sum(axis=1) / norms**2, mask),
        att_s=scatter_to_grid(np.where(has_signal, att_s, np.nan), mask),
        label_t1_s=label_t1_s,
    )


def _list_timings(acquisition: Acquisition, volume_indices: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct (timing, 2) PLDs and labelling durations, and each volume's index among them."""
    timings_s = np.column_stack([acquisition.plds_s, acquisition.labelling_durations_s])[volume_indices]
    distinct_s, groups = np.unique(timings_s.round(3), axis=0, return_inverse=True)
    return distinct_s, groups.ravel()


def _compute_squared_errors(signals: FloatArray, curves: FloatArray) -> FloatArray:
    return np.asarray((signals**2).sum(axis=1) - (signals * curves).sum(axis=1) ** 2 / (curves**2).sum(axis=1))


@dataclass(frozen=True)
class _Model:
    acquisition: Acquisition
    timings_s: FloatArray
    weights: FloatArray
    blood_t1_s: float

    def search_att(
        self, signals: FloatArray, offsets_s: FloatArray, label_t1_s: float, *, noise_variance: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the most probable ATT of weighted (voxel, timing) signals, and its weighted curve at a CBF of 1."""
        plds_s, durations_s = self.timings_s.T
        readout_times_s = plds_s if self.acquisition.labelling_type == "PASL" else plds_s + durations_s
        max_att_s = max(readout_times_s.max() - _MIN_INFLOW_S, _ATT_STEP_S)
        candidates_s = np.arange(0, max_att_s, _ATT_STEP_S)
        prior_z = (candidates_s - _PRIOR_ATT_S[self.acquisition.labelling_type]) / _PRIOR_ATT_SD_S
        att_s = np.empty(len(signals))
        curves = np.empty(signals.shape)
        for offset_s in np.unique(offsets_s):
            in_slice = offsets_s == offset_s
            basis = self._compute_curves(readout_times_s + offset_s, candidates_s[:, None], label_t1_s) * self.weights
            directions = as_float32(basis / np.linalg.norm(basis, axis=1, keepdims=True))
            projections = np.maximum(as_float32(signals[in_slice]) @ directions.T, 0)
            best = np.argmax(projections**2 - as_float32(noise_variance * prior_z**2), axis=1)
            att_s[in_slice] = candidates_s[best]
            curves[in_slice] = basis[best]
        return att_s, curves

    def _compute_curves(self, times_s: FloatArray, att_s: FloatArray, label_t1_s: float) -> FloatArray:
        """Return (control - label) / M0 at a CBF of 1 ml/100 g/min, at `times_s` after the start of labelling."""
        durations_s = self.timings_s[:, 1]
        inflow_s = np.clip(times_s - att_s, 0, durations_s)
        decay_s = np.maximum(times_s - att_s - durations_s, 0)
        # A pulsed bolus is labelled at once, so its tail has decayed in blood for longer when it arrives.
        inflow_decay_rate = 1 / self.blood_t1_s if self.acquisition.labelling_type == "PASL" else 0.0
        exponent = (1 / label_t1_s - inflow_decay_rate) * inflow_s
        delivered_s = inflow_s * special.exprel(-exponent) * np.exp(-inflow_decay_rate * inflow_s)
        gain = 2 * cbf.compute_efficiency(self.acquisition) / (cbf.CBF_UNIT_FACTOR * cbf.PARTITION_ML_PER_G)
        return np.asarray(gain * delivered_s * np.exp(-att_s / self.blood_t1_s - decay_s / label_t1_s))
