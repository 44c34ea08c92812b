"""The voxelwise Bloch-McConnell fit, on arrays.

Similar voxels are clustered. Each cluster's mean signal is fitted from many starting points; that fit selects among
the candidate schedules, estimates the model's error in each frame, and starts the fits of the cluster's voxels.
"""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.cluster.vq import kmeans2

from spinscout.cest.quantification import model as columns
from spinscout.cest.quantification.least_squares import Problems, Solutions, Solver
from spinscout.cest.quantification.model import ExchangeModel, FieldMaps, get_pool_column
from spinscout.compute.device import limit_torch_threads
from spinscout.compute.kernels import THREAD_COUNT
from spinscout.core.image import BoolArray, FloatArray, IntArray
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.physics.schedule import Schedule

_MAX_CLUSTER_COUNT = 12
_MIN_CLUSTER_VOXELS = 20  # on average
_MAX_CLUSTERED_VOXELS = 2000  # the others are assigned to the nearest centre
_START_RATES_PER_S = (40.0, 400.0, 4000.0)
_START_T2_S = (0.05, 0.8)  # tissue and solution
_START_EXCHANGE_FLUX_PER_S = 0.3  # fraction x rate, for a visible peak at any rate
_DIP_DEPTH = 0.1  # of S0; the centroid of the signal within this of its minimum starts the water frequency
_SCREENING_ITERATIONS = 6
_MAX_ITERATIONS = 60
_NOISE_VOXEL_COUNT = 48  # their median residual is within 3% of the noise
_INITIAL_NOISE_SD = 0.005  # of S0
_MIN_NOISE_SD = 1e-4  # of S0; the model's own accuracy, which matters for noise-free signals
_POOLED_DEGREES_OF_FREEDOM = 10  # the weight of the exam's noise level in each voxel's
_MAX_COST_RATIO = 0.5  # a less likely schedule is chosen if it halves the cost
_MIN_NUTATION_DECAY_PER_S = 0.35  # that of pure water
_RELAXATION_TIME_MARGIN = 1.15  # the nutation is predicted for longer times than the fitted ones, which are uncertain
# Field variations within a voxel, as (ppm, fraction of B1). Each dephases water's nutation within 0.4 s at 3 T.
_FIELD_VARIATIONS = ((0.002, 0.003), (0.0037, -0.011), (0.0059, 0.017), (0.0083, -0.007))
_NOISE_FLOOR_SDS = 2.0  # below this, a magnitude is biased by about one standard deviation
_CHUNKS_PER_PROGRESS_EVENT = 4 * THREAD_COUNT


@dataclass(frozen=True)
class VoxelFit:
    """The fit of each voxel.

    Attributes:
        parameters: (voxel, parameter) estimates, in the columns of `model`.
        errors: (voxel, parameter) standard errors; 0 for a fixed parameter.
        is_at_bound: (voxel, parameter) flags.
        is_converged: (voxel,) flags.
        fitted: (voxel, frame) signals.
        s0: (voxel, frame) the S0 of each frame, in the signals' unit.
        residual_rms: (voxel,) weighted RMS residuals, as fractions of S0.
        misfits: (voxel,) the RMS of the residual that each voxel's cluster has in common, as a fraction of S0.
        clusters: (voxel,) labels of groups of similar voxels.
        schedule_index: The candidate schedule that was fitted.
    """

    parameters: FloatArray
    errors: FloatArray
    is_at_bound: BoolArray
    is_converged: BoolArray
    fitted: FloatArray
    s0: FloatArray
    residual_rms: FloatArray
    misfits: FloatArray
    clusters: IntArray
    schedule_index: int


@limit_torch_threads()
def fit_voxels(
    signals: FloatArray,
    model: ExchangeModel,
    *,
    scale_groups: IntArray,
    maps: FieldMaps,
    device: torch.device,
    alternatives: Sequence[Schedule] = (),
    is_normalized: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> VoxelFit:
    """Fit the model to every voxel.

    Args:
        signals: (voxel, frame) magnitudes. A frame that is NaN in any voxel is ignored.
        model: The pools and the most likely schedule.
        scale_groups: (frame,) consecutive labels from 0; frames of one label share S0.
        maps: The finite measured values of each voxel.
        device: A CPU or CUDA device.
        alternatives: Less likely schedules of the same frames.
        is_normalized: Whether the signals are Z, whose noise is not uniform.
        progress: Receives progress events.
    """
    progress(ProgressEvent(0, "Fitting clusters of voxels"))
    is_ignored = np.isnan(signals).any(axis=0)
    signals = np.where(is_ignored, 0, signals).astype(float)
    levels = signals.max(axis=1)
    signals /= levels[:, None]
    relative_noise = np.ones(len(levels)) if is_normalized else np.median(levels) / levels
    priors = model.build_priors(maps, len(signals))
    solver = Solver(model, priors, scale_groups, device)
    clusters = _cluster_voxels(signals)
    averaging = np.eye(clusters.max() + 1)[:, clusters] / np.bincount(clusters)[:, None]
    means = averaging @ priors.means
    ignored_errors = np.where(is_ignored, np.inf, 0)
    initial_errors = np.tile(_compute_max_nutation(model.schedule) + ignored_errors, (len(means), 1))
    centres = Problems(
        averaging @ signals, _INITIAL_NOISE_SD * averaging @ relative_noise, initial_errors, means, means
    )

    def create_voxel_problems(centres: Problems, noise_sd: float) -> Problems:
        starts = centres.starts[clusters] + priors.means - means[clusters]
        return Problems(signals, noise_sd * relative_noise, centres.model_errors[clusters], priors.means, starts)

    def update_centres(solver: Solver, centres: Problems, noise_sd: float) -> Problems:
        centres = replace(centres, noise_sds=noise_sd * averaging @ relative_noise)
        centres = replace(centres, model_errors=_estimate_model_errors(solver, centres) + ignored_errors)
        return replace(centres, starts=solver.solve_problems(centres, _MAX_ITERATIONS).parameters)

    centres = update_centres(solver, _search_starts(solver, centres), _INITIAL_NOISE_SD)
    schedule_index, solver, centres = _select_schedule(solver, alternatives, centres, np.bincount(clusters))
    sample = np.unique(np.linspace(0, len(signals) - 1, _NOISE_VOXEL_COUNT).astype(int))
    noise_sd = _INITIAL_NOISE_SD
    for _ in range(2):  # the weights depend on the noise level, and the reverse
        sample_fit = solver.solve_problems(create_voxel_problems(centres, noise_sd).take(sample), _SCREENING_ITERATIONS)
        noise_sd = max(noise_sd * float(np.sqrt(np.nanmedian(sample_fit.noise_ratios))), _MIN_NOISE_SD)
        centres = update_centres(solver, centres, noise_sd)

    problems = create_voxel_problems(centres, noise_sd)
    solutions = _solve_with_progress(solver, problems, progress)
    residual_rms, misfits = _measure_residuals(problems, solutions, clusters)
    return VoxelFit(
        parameters=solutions.parameters,
        errors=_compute_standard_errors(solutions),
        is_at_bound=np.isclose(solutions.parameters, priors.lower) | np.isclose(solutions.parameters, priors.upper),
        is_converged=solutions.is_converged,
        fitted=solutions.fitted * levels[:, None],
        s0=solutions.s0 * levels[:, None],
        residual_rms=residual_rms,
        misfits=misfits,
        clusters=clusters,
        schedule_index=schedule_index,
    )


def _cluster_voxels(signals: FloatArray) -> IntArray:
    """Return (voxel,) consecutive labels from k-means on the signals' shapes."""
    shapes = signals / signals.mean(axis=1, keepdims=True)
    sample = np.unique(shapes[:: len(shapes) // _MAX_CLUSTERED_VOXELS + 1], axis=0)
    cluster_count = int(np.clip(len(shapes) // _MIN_CLUSTER_VOXELS, 1, min(_MAX_CLUSTER_COUNT, len(sample))))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres, _ = kmeans2(sample, cluster_count, minit="++", rng=0)
    nearest = ((centres**2).sum(axis=1) - 2 * shapes @ centres.T).argmin(axis=1)
    return np.unique(nearest, return_inverse=True)[1]


def _compute_max_nutation(schedule: Schedule) -> FloatArray:
    """Return (frame,) amplitudes of the nutation of pure water near its resonance, which bound those of any sample.

    The bound is tapered further from water, where the nutation is small and the frames determine T1.
    """
    nutation = schedule.nutation_rad_s * abs(schedule.envelope[0])
    tilt = np.sin(np.arctan2(nutation, np.abs(schedule.offsets_rad_s))) ** 2
    tilt[np.abs(schedule.offsets_rad_s) < schedule.nutation_rad_s] = 1
    return np.asarray(tilt**2 * np.exp(-_MIN_NUTATION_DECAY_PER_S * schedule.saturation_s))


def _estimate_model_errors(solver: Solver, centres: Problems) -> FloatArray:
    """Return (cluster, frame) RMS errors from water's nutation, whose phase is unknown, and from the noise floor."""
    model = solver.model
    variations = np.zeros((len(_FIELD_VARIATIONS), 1, centres.starts.shape[1]))
    variations[:, 0, [columns.WATER_PPM, columns.RELATIVE_B1]] = _FIELD_VARIATIONS

    def predict_signal(parameters: FloatArray, *, exact: bool) -> FloatArray:
        flat = solver.convert_array(parameters.reshape(-1, parameters.shape[-1]))
        return np.asarray(model.predict_signal(flat, exact=exact).cpu().numpy().reshape(*parameters.shape[:-1], -1))

    parameters = centres.starts.copy()
    parameters[:, [columns.LOG_T1, columns.LOG_T2]] += np.log(_RELAXATION_TIME_MARGIN)
    central = predict_signal(parameters, exact=False)
    varied = predict_signal(parameters + variations, exact=True)
    if model.uses_eigenmode:
        differences = varied - predict_signal(parameters + variations, exact=False)
    else:  # the second difference removes the smooth dependence on the fields
        differences = (varied + predict_signal(parameters - variations, exact=True)) / 2 - central
    # A residual that nutation could explain is taken for it. Otherwise a fit with too short a T2 would predict no
    # nutation, and then be confirmed by the frames that have some.
    residuals = solver.solve_problems(centres, 0).fitted - centres.signals
    unexplained = np.clip(np.abs(residuals) - centres.noise_sds[:, None], 0, _compute_max_nutation(model.schedule))
    nutation_variances = np.maximum((differences**2).mean(axis=0), unexplained**2)
    noise_sds = centres.noise_sds[:, None]
    floor_bias = noise_sds * np.exp(-((central / (_NOISE_FLOOR_SDS * noise_sds)) ** 2))
    return np.asarray(np.sqrt(nutation_variances + floor_bias**2))


def _search_starts(solver: Solver, centres: Problems) -> Problems:
    """Return the problems, with their best fits from a grid of initial values as starts."""
    model = solver.model
    base = centres.prior_means.copy()
    offsets_ppm = model.schedule.offsets_rad_s / model.rad_s_per_ppm
    if solver.priors.sds[columns.WATER_PPM] and np.abs(model.sampled_ppm).min() < solver.priors.sds[columns.WATER_PPM]:
        usable_signals = np.where(np.isfinite(centres.model_errors), centres.signals, np.inf)
        depths = np.maximum(usable_signals.min(axis=1, keepdims=True) + _DIP_DEPTH - usable_signals, 0)
        base[:, columns.WATER_PPM] = depths @ offsets_ppm / depths.sum(axis=1)
    starts = []
    for rate_per_s, t2_s in itertools.product(_START_RATES_PER_S, _START_T2_S):
        start = base.copy()
        start[:, columns.LOG_T2] = np.log(t2_s)
        for index in range(len(model.solutes)):
            start[:, get_pool_column(index, columns.LOG_RATE)] = np.log(rate_per_s)
            start[:, get_pool_column(index, columns.LOG_FRACTION)] = np.log(_START_EXCHANGE_FLUX_PER_S / rate_per_s)
        starts.append(start)
    rows = np.arange(len(base))
    problems = replace(centres.take(np.tile(rows, len(starts))), starts=np.concatenate(starts))
    solutions = solver.solve_problems(problems, _MAX_ITERATIONS if model.uses_eigenmode else _SCREENING_ITERATIONS)
    best = solutions.costs.reshape(len(starts), -1).argmin(axis=0)
    return replace(centres, starts=solutions.parameters[best * len(rows) + rows])


def _select_schedule(
    solver: Solver, alternatives: Sequence[Schedule], centres: Problems, voxel_counts: IntArray
) -> tuple[int, Solver, Problems]:
    """Return the index, the solver and the fitted centres of the first schedule, unless another fits much better."""
    if not alternatives:
        return 0, solver, centres
    solvers = [solver, *(replace(solver, model=replace(solver.model, schedule=schedule)) for schedule in alternatives)]
    fits = [candidate.solve_problems(centres, _MAX_ITERATIONS) for candidate in solvers]
    # The floor stands for the priors' terms, so that signals which every schedule fits cannot favour one.
    costs = np.array([(fit.costs + len(solver.free_columns)) @ voxel_counts for fit in fits])
    costs[0] *= _MAX_COST_RATIO
    index = int(costs.argmin())
    return index, solvers[index], replace(centres, starts=fits[index].parameters)


def _solve_with_progress(solver: Solver, problems: Problems, progress: ProgressCallback) -> Solutions:
    rows = np.arange(len(problems.signals))
    step = solver.chunk_size * _CHUNKS_PER_PROGRESS_EVENT
    parts = []
    for start in rows[::step]:
        progress(ProgressEvent(float(start / len(rows)), "Fitting voxels"))
        parts.append(solver.solve_problems(problems.take(rows[start : start + step]), _MAX_ITERATIONS))
    return Solutions(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_standard_errors(solutions: Solutions) -> FloatArray:
    """Scale the variances by each voxel's residual, shrunk towards the exam's so that few frames do not make it 0."""
    counts = solutions.degrees_of_freedom
    ratios = solutions.noise_ratios
    pooled_ratio = np.nanmedian(ratios)
    ratios = (counts * ratios + _POOLED_DEGREES_OF_FREEDOM * pooled_ratio) / (counts + _POOLED_DEGREES_OF_FREEDOM)
    return np.asarray(np.sqrt(ratios[:, None] * solutions.noise_variances + solutions.prior_variances))


def _measure_residuals(problems: Problems, solutions: Solutions, clusters: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the (voxel,) RMS of each voxel's residual, and of its cluster's median residual, as fractions of S0."""
    residuals = (solutions.fitted - problems.signals) / np.where(solutions.s0 > 0, solutions.s0, np.inf)
    weights = 1 / (problems.noise_sds[:, None] ** 2 + problems.model_errors**2)
    weights /= weights.sum(axis=1, keepdims=True)
    misfits = np.empty(len(clusters))
    for cluster in range(clusters.max() + 1):
        is_member = clusters == cluster
        misfits[is_member] = np.sqrt(weights[is_member] @ np.median(residuals[is_member], axis=0) ** 2)
    return np.sqrt((weights * residuals**2).sum(axis=1)), misfits
