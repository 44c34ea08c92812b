"""Bounded Levenberg-Marquardt fits of many voxels at once, on any torch device.

Each group of frames has its own S0, which is linear and so is eliminated by variable projection.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from spinscout.cest.quantification.model import ExchangeModel, Priors
from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import FloatArray, IntArray

_DIFFERENCE_STEP = 1e-6  # in log units and ppm
_MAX_STEP = 1.5  # in log units and ppm
_INITIAL_DAMPING = 1e-4
_DAMPING_FACTOR = 8.0
_MAX_DAMPING = 1e4
_TOLERANCE = 0.01  # of chi-squared; the remaining step is then a tenth of a standard error
_BOUND_TOLERANCE = 1e-6
# A model error is common to neighbouring voxels and does not average out, so it weighs more than noise of its size.
_MODEL_ERROR_WEIGHT = 4.0
# The number of signals per call of the model: within the cache of a CPU, or enough to occupy a GPU.
_EIGENMODE_CHUNK_SIZES = {"cpu": 200_000, "cuda": 20_000_000}
_EXACT_CHUNK_ELEMENTS = {"cpu": 1_000_000, "cuda": 20_000_000}  # counts the elements of each signal's matrix


@dataclass(frozen=True)
class Problems:
    """Independent least-squares problems.

    Attributes:
        signals: (problem, frame) magnitudes, scaled so that S0 is about 1.
        noise_sds: (problem,) noise levels, which weigh the signals against the priors.
        model_errors: (problem, frame) expected RMS errors of the model; infinite for a frame to ignore.
        prior_means: (problem, parameter) means of the priors, and values of the fixed parameters.
        starts: (problem, parameter) initial values of the free parameters.
    """

    signals: FloatArray
    noise_sds: FloatArray
    model_errors: FloatArray
    prior_means: FloatArray
    starts: FloatArray

    def take(self, rows: IntArray) -> Self:
        """Select problems by index."""
        return type(self)(*(getattr(self, attribute.name)[rows] for attribute in fields(self)))


class Solutions(NamedTuple):
    """The results of `Problems`.

    Attributes:
        parameters: (problem, parameter) estimates.
        noise_variances: (problem, parameter) variances that noise of `noise_sds` and model errors cause.
        prior_variances: (problem, parameter) variances that the priors' widths cause.
        costs: (problem,) chi-squared values, with the priors' terms.
        noise_ratios: (problem,) residual variances divided by their expected values.
        degrees_of_freedom: (problem,) effective numbers of independent residuals.
        fitted: (problem, frame) fitted signals.
        s0: (problem, frame) the S0 of each frame.
        is_converged: (problem,) flags.
    """

    parameters: FloatArray
    noise_variances: FloatArray
    prior_variances: FloatArray
    costs: FloatArray
    noise_ratios: FloatArray
    degrees_of_freedom: FloatArray
    fitted: FloatArray
    s0: FloatArray
    is_converged: np.ndarray


class _Linearisation(NamedTuple):
    costs: Tensor  # (problem,)
    residuals: Tensor  # (problem, frame), weighted
    jacobians: Tensor  # (problem, free parameter, frame), weighted
    fitted: Tensor  # (problem, frame)
    s0: Tensor  # (problem, frame)


@dataclass(frozen=True)
class Solver:
    """Fits one model with one set of priors.

    Attributes:
        model: The signal model.
        priors: The widths and bounds; each problem brings its own means.
        scale_groups: (frame,) consecutive labels from 0; frames of one label share S0.
        device: Where the fit runs.
    """

    model: ExchangeModel
    priors: Priors
    scale_groups: IntArray
    device: torch.device

    @property
    def free_columns(self) -> list[int]:
        """The indices of the fitted parameters."""
        return [int(column) for column in np.flatnonzero(self.priors.sds)]

    @property
    def chunk_size(self) -> int:
        """The number of problems that are solved together."""
        signal_count = self.model.schedule.frame_count * (len(self.free_columns) + 1)
        if self.model.uses_eigenmode:
            return max(_EIGENMODE_CHUNK_SIZES[self.device.type] // signal_count, 1)
        state_size = 3 * len(self.model.solutes) + 5
        return max(_EXACT_CHUNK_ELEMENTS[self.device.type] // (signal_count * state_size**2), 1)

    def convert_array(self, values: FloatArray) -> Tensor:
        """Copy an array to a float64 tensor on the device."""
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def solve_problems(self, problems: Problems, max_iterations: int) -> Solutions:
        """Solve in chunks: on all cores, or one after another on a GPU."""
        rows = np.arange(len(problems.signals))
        chunks = np.array_split(rows, -(-len(rows) // self.chunk_size))
        map_chunks = map_in_threads if self.device.type == "cpu" else map
        results = map_chunks(lambda chunk: _Chunk(self, problems.take(chunk)).solve(max_iterations), chunks)
        return Solutions(*map(np.concatenate, zip(*results, strict=True)))


class _Chunk:
    """The tensors of the problems that are solved together."""

    def __init__(self, solver: Solver, problems: Problems) -> None:
        convert = solver.convert_array
        free = solver.free_columns
        self._model = solver.model
        self._free = free
        self._membership = convert(np.eye(solver.scale_groups.max() + 1)[solver.scale_groups])
        self._lower = convert(solver.priors.lower[free])
        self._upper = convert(solver.priors.upper[free])
        self._precisions = convert(solver.priors.sds[free] ** -2.0)
        self._prior_means = convert(problems.prior_means)
        self._starts = convert(problems.starts[:, free]).clamp(self._lower, self._upper)
        self._steps = convert(_DIFFERENCE_STEP * np.eye(len(solver.priors.sds) + 1)[[-1, *free], :-1])
        noise_variances = convert(problems.noise_sds[:, None] ** 2)
        model_variances = convert(problems.model_errors**2)
        self._weights = (noise_variances + _MODEL_ERROR_WEIGHT * model_variances).rsqrt()
        self._signals = convert(problems.signals) * self._weights
        self._residual_variances = ((noise_variances + model_variances) * self._weights**2).nan_to_num()

    @torch.inference_mode()
    def solve(self, max_iterations: int) -> Solutions:
        values = self._starts.clone()
        active = torch.arange(len(values), device=values.device)
        current = self._linearise(values, active)
        damping = torch.full_like(current.costs, _INITIAL_DAMPING)
        for iteration in range(max_iterations + 1):
            hessians, gradients = self._build_normal_equations(values, current, active)
            newton_steps = torch.linalg.solve_ex(hessians, gradients).result
            is_active = ((newton_steps * gradients).sum(1) > _TOLERANCE) & (damping[active] < _MAX_DAMPING)
            active = active[is_active]
            if not len(active) or iteration == max_iterations:
                break
            hessians = hessians[is_active]
            hessians.diagonal(dim1=1, dim2=2).mul_(1 + damping[active, None])
            steps = torch.linalg.solve_ex(hessians, gradients[is_active]).result.nan_to_num()
            steps = steps * (_MAX_STEP / steps.abs().amax(1, keepdim=True)).clamp(max=1)
            trial_values = (values[active] - steps).clamp(self._lower, self._upper)
            trial = self._linearise(trial_values, active)
            is_better = trial.costs < current.costs[active]
            for target, source in zip((values, *current), (trial_values, *trial), strict=True):
                target[active[is_better]] = source[is_better]
            damping[active] *= torch.where(is_better, 1 / _DAMPING_FACTOR, _DAMPING_FACTOR)
        is_converged = current.costs.isfinite()
        is_converged[active] = False
        return self._summarise(values, current, is_converged)

    def _expand_values(self, values: Tensor, rows: Tensor | slice) -> Tensor:
        parameters = self._prior_means[rows].clone()
        parameters[:, self._free] = values
        return parameters

    def _linearise(self, values: Tensor, rows: Tensor) -> _Linearisation:
        parameters = self._expand_values(values, rows)[:, None] + self._steps
        predictions = self._model.predict_signal(parameters.flatten(0, 1)).abs_().unflatten(0, parameters.shape[:2])
        unweighted = predictions[:, 0].clone()
        predictions *= self._weights[rows, None]
        signals = self._signals[rows]
        norms = predictions.square() @ self._membership
        scales = ((predictions * signals[:, None]) @ self._membership / norms).nan_to_num() @ self._membership.T
        predictions *= scales
        residuals = predictions[:, 0] - signals
        jacobians = (predictions[:, 1:] - predictions[:, :1]).div_(_DIFFERENCE_STEP)
        deviations = values - self._prior_means[rows][:, self._free]
        costs = residuals.square().sum(1) + deviations.square() @ self._precisions
        s0 = scales[:, 0].clone()
        return _Linearisation(costs.nan_to_num(torch.inf, torch.inf), residuals, jacobians, unweighted * s0, s0)

    def _build_normal_equations(self, values: Tensor, current: _Linearisation, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Hessians and gradients of half the cost, with a parameter frozen where its bound is active."""
        jacobians = current.jacobians[rows]
        values = values[rows]
        deviations = values - self._prior_means[rows][:, self._free]
        gradients = (jacobians @ current.residuals[rows, :, None])[..., 0] + deviations * self._precisions
        is_frozen = (values <= self._lower + _BOUND_TOLERANCE) & (gradients > 0)
        is_frozen |= (values >= self._upper - _BOUND_TOLERANCE) & (gradients < 0)
        is_free = ~is_frozen
        hessians = jacobians @ jacobians.mT * (is_free[:, None] & is_free[..., None]) + self._precisions.diag()
        return hessians, gradients * is_free

    def _summarise(self, values: Tensor, current: _Linearisation, is_converged: Tensor) -> Solutions:
        """Add the sandwich covariance, since the weights are not the residuals' inverse variances."""
        jacobians = current.jacobians
        inverse_hessians = torch.linalg.inv_ex(jacobians @ jacobians.mT + self._precisions.diag()).inverse
        influences = inverse_hessians @ jacobians
        noise_variances = torch.zeros_like(self._prior_means)
        prior_variances = torch.zeros_like(self._prior_means)
        noise_variances[:, self._free] = (influences.square() * self._residual_variances[:, None]).sum(2)
        prior_variances[:, self._free] = inverse_hessians.square() @ self._precisions
        weighted_squares = (current.fitted * self._weights).square()
        scale_leverages = weighted_squares / (weighted_squares @ self._membership @ self._membership.T)
        leverages = (influences * jacobians).sum(1) + scale_leverages.nan_to_num()
        degrees_of_freedom = ((1 - leverages) * self._residual_variances).sum(1).clamp(min=_BOUND_TOLERANCE)
        results = (
            self._expand_values(values, slice(None)),
            noise_variances,
            prior_variances,
            current.costs,
            current.residuals.square().sum(1) / degrees_of_freedom,
            degrees_of_freedom,
            current.fitted,
            current.s0,
            is_converged,
        )
        return Solutions(*(result.cpu().numpy() for result in results))
