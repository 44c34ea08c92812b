"""Bounded least-squares fits of a baseline minus Lorentzian lines.

Parameters are ordered as the baseline, then the amplitude, FWHM in ppm and centre in ppm of each line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinscout.cest.contrasts.line_kernels import RESTART_COUNT, fit_rows, fit_rows_with_prior
from spinscout.compute.kernels import run_in_threads
from spinscout.core.image import FloatArray, as_float32

_SIMD_WIDTH = 16  # spectra are padded to a multiple of it, so that no loop has a scalar remainder
_CENTRES_PER_WIDTH = (7, 3, 2)  # restart shapes from the narrowest to the widest; the sum is RESTART_COUNT


@dataclass(frozen=True)
class LineFit:
    """The result of `fit_lines`; NaN for voxels with too few values.

    Attributes:
        parameters: (voxel, parameter) baseline, then amplitude, FWHM and centre for each line.
        unit_errors: (voxel, parameter) standard errors for noise of SD 1. NaN for a fixed parameter, and for one at a
            bound other than an amplitude.
        cost: (voxel,) sum of squared weighted residuals.
        noise_sd: (voxel,) the noise, estimated from `cost` unless it was given.
        probe_errors: (voxel, probe) standard errors of the probes, for noise of SD 1.
    """

    parameters: FloatArray
    unit_errors: FloatArray
    cost: FloatArray
    noise_sd: FloatArray
    probe_errors: FloatArray


@dataclass(frozen=True)
class Prior:
    """Independent Gaussian priors, and the weights of the offsets.

    Attributes:
        means: (parameter,) means.
        sds: (parameter,) standard deviations; infinite for no prior.
        weights: (offset,) factors of the residuals, at most 1.
        unknown_count: The number of parameters that the data must determine.
    """

    means: FloatArray
    sds: FloatArray
    weights: FloatArray
    unknown_count: int


def compute_line_shapes(parameters: FloatArray, offsets_ppm: FloatArray) -> FloatArray:
    """Return the (voxel, line, offset) depths of the lines, at (offset,) or (voxel, offset) offsets."""
    amplitude, width, centre = (parameters[:, index::3, None] for index in (1, 2, 3))
    return np.asarray(amplitude / (1 + (2 * (np.atleast_2d(offsets_ppm)[:, None] - centre) / width) ** 2))


def compute_model_spectra(parameters: FloatArray, offsets_ppm: FloatArray) -> FloatArray:
    """Return the (voxel, offset) spectra of (voxel, parameter) `parameters`."""
    return np.asarray(parameters[:, :1] - compute_line_shapes(parameters, offsets_ppm).sum(axis=1))


def fit_lines(
    values: FloatArray,
    offsets_ppm: FloatArray,
    start: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    *,
    restart_lines: Sequence[int] = (),
    prior: Prior | None = None,
    noise_sd: FloatArray | None = None,
    probes: FloatArray | None = None,
) -> LineFit:
    """Fit each spectrum by the Levenberg-Marquardt method.

    Args:
        values: (voxel, offset) spectra. NaN values are ignored.
        offsets_ppm: (offset,) offsets.
        start: (parameter,) or (voxel, parameter) initial values.
        lower: (parameter,) lower bounds.
        upper: (parameter,) upper bounds. Equal bounds fix a parameter.
        restart_lines: Indices of weak lines, which have local minima and are also started from other shapes. Not
            used with `prior`.
        prior: If given, the posterior mode is found.
        noise_sd: (voxel,) the noise that weights `prior`. If None, it is estimated from each voxel's residual.
        probes: (probe, 1 + line) rows of an offset and a 0 or 1 per line. A probe is the baseline minus those lines
            at that offset.
    """
    parameter_count = len(lower)
    probes = np.empty((0, 1)) if probes is None else probes
    parameters = np.array(np.clip(np.broadcast_to(start, (len(values), len(lower))), lower, upper), float, order="C")
    errors = np.full((len(values), parameter_count + len(probes)), np.nan)
    cost = np.full(len(values), np.nan)
    offsets = np.pad(offsets_ppm, (0, -len(offsets_ppm) % _SIMD_WIDTH))
    inputs = [np.ascontiguousarray(array, float) for array in (values, offsets, lower, upper, probes)]
    if prior is None:
        restarts = np.reshape([_build_restarts(1 + 3 * line, lower, upper) for line in restart_lines], (-1, 4))
        shapes = as_float32(compute_line_shapes(restarts, offsets)[:, 0])
        run_in_threads(fit_rows, len(values), *inputs, restarts, shapes, parameters, errors, cost, grain=64)
        variances = cost / np.maximum(np.isfinite(values).sum(axis=1) - np.sum(lower < upper), 1)
    else:
        variances = np.full(len(values), np.nan) if noise_sd is None else np.square(noise_sd, dtype=float)
        priors = (np.array(prior.weights, float), np.array([prior.means, prior.sds**-2.0]), float(prior.unknown_count))
        run_in_threads(
            fit_rows_with_prior, len(values), *inputs, *priors, variances, parameters, errors, cost, grain=64
        )
    parameters[np.isnan(cost)] = np.nan
    return LineFit(parameters, errors[:, :parameter_count], cost, np.sqrt(variances), errors[:, parameter_count:])


def _build_restarts(amplitude_index: int, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Return (restart, 4) rows of `amplitude_index`, an amplitude of 1, and a width and centre within the bounds."""
    width_index = amplitude_index + 1
    centre_index = amplitude_index + 2
    widths = np.geomspace(lower[width_index], upper[width_index], len(_CENTRES_PER_WIDTH)).repeat(_CENTRES_PER_WIDTH)
    centres = [np.linspace(lower[centre_index], upper[centre_index], count) for count in _CENTRES_PER_WIDTH]
    indices = np.full(RESTART_COUNT, amplitude_index)
    return np.column_stack([indices, np.ones(RESTART_COUNT), widths, np.concatenate(centres)])
