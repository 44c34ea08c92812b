"""The fit of each voxel's water line, and resampling of its spectrum so that water is at 0 ppm."""

from dataclasses import replace

import numpy as np

from spinscout.cest.contrasts import line_fitting
from spinscout.cest.corrections.uncertainty import estimate_spectral_noise
from spinscout.cest.series import ZSpectra
from spinscout.core.image import BoolArray, FloatArray, IntArray
from spinscout.numerics.interpolation import RowSplines

OFFSET_TOLERANCE_PPM = 0.011  # offsets that differ by less are equal, to two decimals
_CHUNK_VOXELS = 4096  # bounds the memory of intermediate arrays
_MAX_WATER_GAP_PPM = 1.6  # a wider gap between offsets leaves the water line or its flank unsampled
_WATER_REGION_PPM = 1.5  # the water line and its flanks are within this distance of 0 ppm
# A sweep that ends at a contrast's offset would lose it to any B0 error, so each end is continued linearly.
_MAX_EXTRAPOLATION_STEPS = 0.6  # amplifies the noise by at most 1.7
_MAX_EXTRAPOLATION_PPM = 0.15
# Of S0. The detectors need the dip uncensored: a bound at 0 biases it by an amount that depends on B0.
_MAX_UNDERSHOOT = 0.1

# The Lorentzian fit of the water line
_SEARCH_RADIUS_PPM = 2.5  # around the median voxel's dip; fat's is 3.4 ppm from it
_SEARCH_MARGIN_PPM = 0.2  # a centre this close to the search limit belongs to a dip outside it
_MIN_WINDOW_RADIUS_PPM = 0.8
_MIN_WINDOW_OFFSETS = 5  # one more than the line's parameters
_MAX_OFFSETS_WITHOUT_SLOPE = 6  # too few to determine a fifth parameter
_SLOPE_LINE_FWHM_PPM = 4.0
_SLOPE_LINE_DISTANCE_RATIO = 3.75  # to the water line's half width
_MIN_LINE_DEPTH = 0.1  # of the spectrum's maximum
_MAX_DIP_LEVEL = 0.9  # of the spectrum's maximum
# In a voxel with fat and water, the dips merge into a shallow one that is shifted towards fat.
_FAT_SHIFT_PPM = 0.75
_FAT_EXCESS_LEVEL = 0.2  # of the spectrum's maximum, above the median voxel's dip
# A one-sided sweep from 0 ppm stops just short of the centre in half of the voxels. That is accepted for a deep line.
_MAX_CENTRE_EXTRAPOLATION_PPM = 0.25
_MIN_EXTRAPOLATED_DEPTH = 0.6  # of the baseline
_MAX_EXTRAPOLATED_CENTRE_PPM = 0.5
_MAX_DIP_STEP_PPM = 1.05  # the step across a dip may be this wide, or half the line's width
_MAX_WINDOW_RADIUS_PPM = 3.0
_MAX_DEPTH_RATIO = 1.02  # to the baseline; noise deepens a fully saturated line by this much
_MAX_OFFSET_WEIGHT_PPM = 1.0  # limits the part of the line's width that one offset stands for
_CENTROID_DEPTH_FRACTION = 0.6  # of the dip's depth; only deeper samples enter its centroid
_SLOPE_AMPLITUDE_SD = 0.2  # of S0; keeps a poorly described dip from trading its centre against the slope
# Pulsed saturation flattens or ripples the core of a narrow line. Its centre is then fitted to the flanks alone.
_MAX_CORE_MISFIT = 0.04  # RMS, of the line's depth
_CORE_RADIUS_PPM = 0.6
_NARROW_FLANK_RADIUS_PPM = 2.0
# It also shifts the floor of a broad line, by 0.03 ppm in a 3 T phantom, whereas its flanks stay symmetric.
_MIN_BROAD_FWHM_PPM = 3.0
_BROAD_FLANK_RADIUS_PPM = 3.1
_MIN_OFFSETS_PER_FLANK = 3
_MAX_MISFIT_TO_NOISE_RATIO = 4


def fit_water_line(spectra: ZSpectra) -> FloatArray:
    """Fit a Lorentzian around each spectrum's water dip.

    Returns:
        (voxel, 4) baseline, depth, FWHM in ppm and centre in ppm; NaN where no water dip is found.
    """
    return fit_water_line_with_error(spectra)[0]


def fit_water_line_with_error(spectra: ZSpectra, *, is_pulsed: bool = False) -> tuple[FloatArray, FloatArray]:
    """Return the result of `fit_water_line`, and the (voxel,) standard error of the centre for noise of SD 1.

    If the saturation `is_pulsed`, the centre of a broad line is fitted to its flanks.
    """
    offsets = spectra.offsets_ppm
    values = spectra.values
    is_complete = np.isfinite(values).all(axis=1)
    median_dip_ppm = float(np.median(offsets[values[is_complete].argmin(axis=1)])) if is_complete.any() else np.nan
    is_searched = np.abs(offsets - median_dip_ppm) <= _SEARCH_RADIUS_PPM
    if is_searched.sum() < _MIN_WINDOW_OFFSETS:
        return np.full((len(values), 4), np.nan), np.full(len(values), np.nan)
    searched = np.nan_to_num(values[:, is_searched], nan=np.inf)
    minimum = np.where(is_complete, searched.min(axis=1), np.nan)
    maximum = values.max(axis=1)
    steps_ppm = np.minimum(np.gradient(offsets), _MAX_OFFSET_WEIGHT_PPM)
    fwhm_ppm = np.maximum((values < ((maximum + minimum) / 2)[:, None]) @ steps_ppm, steps_ppm.min())
    # The lowest sample of a flat or noisy dip can be anywhere on its floor, so the fit starts from the centroid.
    weights = np.fmax((maximum - _CENTROID_DEPTH_FRACTION * (maximum - minimum))[:, None] - searched, 0)
    weights = weights * steps_ppm[is_searched]
    dip_ppm = weights @ offsets[is_searched] / np.maximum(weights.sum(axis=1), 1e-30)
    start = np.column_stack([maximum, maximum - minimum, fwhm_ppm, dip_ppm])

    line = np.full(start.shape, np.nan)
    unit_errors = np.full(len(values), np.nan)
    width_classes = np.round(2 * np.log2(np.maximum(fwhm_ppm / 2 / _MIN_WINDOW_RADIUS_PPM, 1))) / 2
    for width_class in np.unique(width_classes[is_complete]):
        rows = is_complete & (width_classes == width_class)
        half_width_ppm = _MIN_WINDOW_RADIUS_PPM * 2**width_class
        line[rows], unit_errors[rows] = _fit_dips(spectra.with_values(values[rows]), start[rows], half_width_ppm)

    is_broad = is_pulsed & (fwhm_ppm > _MIN_BROAD_FWHM_PPM)
    _refit_flanks(spectra, is_broad, _BROAD_FLANK_RADIUS_PPM, line, unit_errors)

    _, depth, _, centre = line.T
    is_water = (depth > _MIN_LINE_DEPTH * maximum) & (minimum < _MAX_DIP_LEVEL * maximum)
    is_water &= np.abs(centre - median_dip_ppm) < _SEARCH_RADIUS_PPM - _SEARCH_MARGIN_PPM
    dip_level = minimum / np.maximum(maximum, 1e-6)
    is_deep = dip_level < np.median(dip_level[is_complete]) + _FAT_EXCESS_LEVEL
    is_water &= (centre > median_dip_ppm - _FAT_SHIFT_PPM) | is_deep
    is_water &= np.isfinite(select_water_centres(line, offsets))
    return np.where(is_water[:, None], line, np.nan), np.where(is_water, unit_errors, np.nan)


def _fit_dips(spectra: ZSpectra, start: FloatArray, half_width_ppm: float) -> tuple[FloatArray, FloatArray]:
    """Fit dips of about one width from (voxel, 4) `start`; return the lines and their centres' unit errors."""
    # The window covers only the dip, since the solutes' lines would bias the centre.
    nearest_ppm = spectra.offsets_ppm[np.abs(spectra.offsets_ppm - start[:, 3:]).argmin(axis=1)]
    distance = np.abs(spectra.offsets_ppm - nearest_ppm[:, None])
    min_radius = np.sort(distance, axis=1)[:, _MIN_WINDOW_OFFSETS - 1 : _MIN_WINDOW_OFFSETS + 1].max(axis=1)
    radius = np.maximum(np.clip(half_width_ppm, _MIN_WINDOW_RADIUS_PPM, _MAX_WINDOW_RADIUS_PPM), min_radius) + 0.01
    window = distance <= radius[:, None]
    has_slope = np.median(window.sum(axis=1)) > _MAX_OFFSETS_WITHOUT_SLOPE
    slope_distance_ppm = _SLOPE_LINE_DISTANCE_RATIO * half_width_ppm
    fit = _fit_windowed_line(spectra, window, start, float(np.median(start[:, 3])) + slope_distance_ppm, has_slope)
    line = fit.parameters[:, :4]
    unit_errors = fit.unit_errors[:, 3]

    is_rippled = fit.noise_sd > _MAX_CORE_MISFIT * line[:, 1]
    if half_width_ppm < _NARROW_FLANK_RADIUS_PPM / 2 and is_rippled.any():
        noise_sd = estimate_spectral_noise(spectra.with_values(spectra.values[is_rippled]))
        is_rippled[is_rippled] = fit.noise_sd[is_rippled] > _MAX_MISFIT_TO_NOISE_RATIO * noise_sd
        _refit_flanks(spectra, is_rippled, _NARROW_FLANK_RADIUS_PPM, line, unit_errors)
    line[~(np.abs(line[:, 3] - start[:, 3]) < radius)] = np.nan
    return line, unit_errors


def _refit_flanks(
    spectra: ZSpectra, voxels: BoolArray, radius_ppm: float, line: FloatArray, unit_errors: FloatArray
) -> None:
    """Replace the centres in `line` and their `unit_errors` by a fit of the flanks, in the `voxels` with both."""
    rows = np.flatnonzero(voxels)
    distance = spectra.offsets_ppm - line[rows, 3:]
    lower, upper = ((side * distance >= _CORE_RADIUS_PPM) & (side * distance <= radius_ppm) for side in (-1, 1))
    has_flanks = np.minimum(lower.sum(axis=1), upper.sum(axis=1)) >= _MIN_OFFSETS_PER_FLANK
    rows = rows[has_flanks]
    if len(rows):
        window = (lower | upper)[has_flanks]
        fit = _fit_windowed_line(spectra.with_values(spectra.values[rows]), window, line[rows], 0, has_slope=False)
        line[rows, 3] = fit.parameters[:, 3]
        unit_errors[rows] = fit.unit_errors[:, 3]


def _fit_windowed_line(
    spectra: ZSpectra, window: BoolArray, start: FloatArray, slope_centre_ppm: float, has_slope: bool
) -> line_fitting.LineFit:
    """Fit (voxel, 4) line parameters within the (voxel, offset) `window`.

    A second line, of fixed shape and either sign, models the slope of the solutes' lines under the dip. A line that
    is narrower than the step can be fitted with any depth, so one that would make Z negative is refitted to end at 0.
    """
    offsets = spectra.offsets_ppm
    slope_shape = [_SLOPE_LINE_FWHM_PPM, slope_centre_ppm]
    start = np.column_stack([start, np.tile([0, *slope_shape], (len(start), 1))])
    lower = np.array([0, 0, 0.02, offsets[0] - 1, -float(has_slope), *slope_shape])
    upper = np.array([2, 2, 20, offsets[-1] + 1, float(has_slope), *slope_shape])
    is_used = window.any(axis=0)
    values = np.where(window, spectra.values, np.nan)[:, is_used]
    sds = np.array([np.inf] * 4 + [_SLOPE_AMPLITUDE_SD, np.inf, np.inf])
    prior = line_fitting.Prior(np.zeros(7), sds, np.ones(is_used.sum()), 4)
    fit = line_fitting.fit_lines(values, offsets[is_used], start, lower, upper, prior=prior)
    is_negative = fit.parameters[:, 1] > _MAX_DEPTH_RATIO * fit.parameters[:, 0]
    if is_negative.any():
        baselines = fit.parameters[is_negative, :1]
        lower[0] = upper[0] = upper[1] = 1
        refit = line_fitting.fit_lines(
            values[is_negative] / baselines, offsets[is_used], start[is_negative], lower, upper, prior=prior
        )
        fit.parameters[is_negative] = refit.parameters * np.where([1, 1, 0, 0, 1, 0, 0], baselines, 1)
        fit.unit_errors[is_negative] = refit.unit_errors
    return fit


def select_water_centres(line: FloatArray, offsets_ppm: FloatArray) -> FloatArray:
    """Return the centres in ppm of a `fit_water_line` result; NaN where the offsets do not sample the dip's minimum."""
    baseline, depth, fwhm, centre = line.T
    can_extrapolate = (depth > _MIN_EXTRAPOLATED_DEPTH * baseline) & (np.abs(centre) < _MAX_EXTRAPOLATED_CENTRE_PPM)
    margin = np.minimum(fwhm / 6, _MAX_CENTRE_EXTRAPOLATION_PPM) * can_extrapolate  # at FWHM / 6 the depth is 90%
    is_sampled = np.zeros(len(line), bool)
    segments = _split_at_water_gaps(offsets_ppm)
    for segment in segments:
        is_wing = len(segments) > 1 and np.abs(offsets_ppm[segment]).min() > _CORE_RADIUS_PPM
        if len(segment) >= _MIN_WINDOW_OFFSETS and not is_wing:
            is_sampled |= (centre > offsets_ppm[segment[0]] - margin) & (centre < offsets_ppm[segment[-1]] + margin)
    step_ppm = np.diff(offsets_ppm, prepend=offsets_ppm[0], append=offsets_ppm[-1])[
        np.searchsorted(offsets_ppm, centre)
    ]
    return np.where(is_sampled & (step_ppm <= np.maximum(_MAX_DIP_STEP_PPM, fwhm / 2)), centre, np.nan)


def _split_at_water_gaps(offsets_ppm: FloatArray) -> list[IntArray]:
    """Split the offsets' indices where the protocol skips the water line or one of its flanks."""
    is_gap = np.diff(offsets_ppm) > _MAX_WATER_GAP_PPM
    is_gap &= (offsets_ppm[:-1] < _WATER_REGION_PPM) & (offsets_ppm[1:] > -_WATER_REGION_PPM)
    return np.split(np.arange(len(offsets_ppm)), np.flatnonzero(is_gap) + 1)


def _resample_segment(
    values: FloatArray, offsets_ppm: FloatArray, positions_ppm: FloatArray, line: FloatArray
) -> FloatArray:
    """Interpolate (voxel, offset) `values` within their range. Only the dip of `line` may be below the lowest one."""
    residual = values - line_fitting.compute_model_spectra(line, offsets_ppm)
    inside_ppm = np.clip(positions_ppm, offsets_ppm[0], offsets_ppm[-1])
    result = RowSplines(offsets_ppm, residual)(inside_ppm) + line_fitting.compute_model_spectra(line, positions_ppm)
    lowest = values.min(axis=1, keepdims=True)
    # The fitted line's own minimum is no bound: it omits the broad lines under it.
    result = np.maximum(result, np.where(line[:, 1:2] > 0, np.minimum(lowest, -_MAX_UNDERSHOOT), lowest))
    result = np.minimum(result, values.max(axis=1, keepdims=True))
    for end, neighbour in ((0, 1), (-1, -2)):
        step_ppm = offsets_ppm[end] - offsets_ppm[neighbour]
        rows, columns = np.nonzero((positions_ppm - offsets_ppm[end]) * step_ppm > 0)
        step_counts = (positions_ppm[rows, columns] - offsets_ppm[end]) / step_ppm
        extrapolated = result[rows, columns] + step_counts * (residual[rows, end] - residual[rows, neighbour])
        max_step_count = min(_MAX_EXTRAPOLATION_STEPS, _MAX_EXTRAPOLATION_PPM / abs(step_ppm))
        extrapolated = np.maximum(extrapolated, np.minimum(lowest[rows, 0], 0))
        result[rows, columns] = np.where(step_counts <= max_step_count, extrapolated, np.nan)
    return np.asarray(result)


def resample_spectra(spectra: ZSpectra, positions_ppm: FloatArray, line: FloatArray) -> FloatArray:
    """Interpolate Z at (voxel, position) offsets; NaN well beyond the sampled offsets and in a gap around water.

    The water line is too narrow for a spline, so the (voxel, 4) `line` is subtracted and then restored.
    """
    line = np.where(np.isnan(line), [0, 0, 1, 0], line)
    result = np.full(positions_ppm.shape, np.nan, np.float32)
    for segment in _split_at_water_gaps(spectra.offsets_ppm):
        offsets = spectra.offsets_ppm[segment]
        if len(segment) == 1:
            is_sampled = np.abs(positions_ppm - offsets) < OFFSET_TOLERANCE_PPM
            result = np.where(is_sampled, spectra.values[:, segment], result)
            continue
        for start in range(0, len(result), _CHUNK_VOXELS):
            rows = slice(start, start + _CHUNK_VOXELS)
            values = _resample_segment(spectra.values[rows][:, segment], offsets, positions_ppm[rows], line[rows])
            result[rows] = np.where(np.isnan(values), result[rows], values)
    return result


def correct_b0(spectra: ZSpectra, water_ppm: FloatArray, line: FloatArray, origin_ppm: float = 0.0) -> ZSpectra:
    """Resample `spectra` so that their offsets are relative to each voxel's water frequency.

    Args:
        spectra: The uncorrected spectra.
        water_ppm: (voxel,) water frequencies, on the axis of the nominal offsets.
        line: (voxel, 4) parameters of the water line.
        origin_ppm: Subtracted from the nominal offsets to give those of the result.
    """
    spectra = replace(spectra, offsets_ppm=spectra.offsets_ppm - origin_ppm)
    positions_ppm = spectra.offsets_ppm + water_ppm[:, None] - origin_ppm
    return spectra.with_values(resample_spectra(spectra, positions_ppm, line - [0, 0, 0, origin_ppm]))


def interpolate_z(spectra: ZSpectra, ppm: float, widest_gap_ppm: float = 1.1) -> FloatArray:
    """Return (voxel,) Z at `ppm`; NaN unless it is sampled, or between offsets at most `widest_gap_ppm` apart."""
    offsets = spectra.offsets_ppm
    values = spectra.values
    nearest = int(np.abs(offsets - ppm).argmin())
    if abs(offsets[nearest] - ppm) < OFFSET_TOLERANCE_PPM:
        return values[:, nearest]
    above = int(np.searchsorted(offsets, ppm))
    if not 0 < above < len(offsets) or offsets[above] - offsets[above - 1] > widest_gap_ppm:
        return np.full(len(values), np.nan, np.float32)
    cubic, linear = (
        RowSplines(offsets[window], values[:, window])(np.array([ppm]))[:, 0]
        for window in (slice(max(above - 2, 0), above + 2), slice(above - 1, above + 1))
    )
    return np.where(np.isnan(cubic), linear, cubic)
