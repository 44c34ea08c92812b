"""The evidence that a slice holds a lesion of a known kind, and where its border runs.

Healthy tissue is a Gaussian field (see texture.py), and a lesion adds one change to every spectrum in a region. The
Bayes factor for that sums over the kinds of lesion and, in closed form, over each kind's changes. It sums over regions
in two ways: over ellipses, and over the bends of the likeliest one (Laplace). Its rival is the field alone, or the
field with a border between two healthy tissues.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from spinscout.anomaly.stroke_prior.gaussian_field import Slice, Texture
from spinscout.anomaly.stroke_prior.slice_cells import Ellipses
from spinscout.core.image import FloatArray, IntArray, as_float32

_SHORTLIST = 10  # ellipses of each size for which every kind's changes are summed over
_HEALTHY_BORDER = -3.0  # its prior log-odds against a lesion's
_MOST_BENDS, _BEND_CELLS = 20, 3.3  # Gauss-Newton steps, and the length over which a border bends
_EDGE_CELLS, _EDGE_SPREAD = 0.52, 0.4  # the logistic scale of a lesion's edge, and the SD of its log
_SURE, _FREER = 40.0, 2.0  # with such log-odds, the border is drawn that much more freely
_MOST_LESIONS = 3  # in a slice
_FURTHER = 3.0  # the log-odds to spare for a further lesion
_SMALLEST_SHARE = 0.02
_USUAL_ROUGHNESS = 1.3


@dataclass(frozen=True)
class Evidence:
    """The log Bayes factor and the extent of the most probable lesion in a slice."""

    log_odds: float  # the log of the Bayes factor
    shares: FloatArray  # (cell,): 1 inside the lesion, if there is one, and falling with the distance from it


class _Scales:
    """Weighs shapes in one slice."""

    def __init__(self, texture: Texture, one: Slice, precisions: FloatArray) -> None:
        self._plane, self._waves, self._steps, self._shares = one.plane, one.waves, texture.steps, texture.shares
        self._precisions = precisions
        self._ellipses = Ellipses(one.plane)
        self._energies = one.waves.energies(self._ellipses.shapes)
        self._read(one.components)
        self._curvatures = texture.steps.mT @ self._precisions[:, None] @ texture.steps

    def take_out(self, change: FloatArray) -> None:
        """A lesion that was found, so that the next can be."""
        self._read(self._components - change)

    def _read(self, components: FloatArray) -> None:
        self._components = components
        self._filtered = as_float32(self._waves.filtered(components, self._precisions))

    def weigh(self) -> tuple[Evidence, FloatArray]:
        """Of the likeliest lesion, and the (cell, component) change that it makes."""
        ellipses, energies = self._ellipses, self._energies
        matches = ellipses.shapes @ self._filtered
        likely = np.concatenate([rows[self._shortlist(matches[rows], energies[rows])] for rows in ellipses.by_size()])
        lesion, border, _ = self.log_odds(ellipses.shapes[likely])
        each = _unless_healthy(lesion, border) + ellipses.log_priors[likely]
        best = likely[each.argmax()]
        reach_cells = 0.45 + 0.22 * ellipses.radii[best]
        shares, cost = self._bent(ellipses.depths(best), reach_cells)
        lesion, border, changes = self.log_odds(shares[None])
        # The ellipses miss a sharp edge, and one bent border misses the others that fit about as well.
        log_odds = (np.logaddexp.reduce(each) + lesion[0] + ellipses.log_priors[best] - cost) / 2
        log_odds = -float(np.logaddexp(-log_odds, border[0] + _HEALTHY_BORDER - lesion[0]))
        log_odds /= self._roughness(shares, changes[0]) if log_odds > 0 else 1
        if lesion[0] > _SURE:
            shares = self._bent(ellipses.depths(best), _FREER * reach_cells)[0]
        average = softmax(each) @ ellipses.shapes[likely]
        mixed = 0.7 * shares + 0.3 * average + 0.05 * (self._plane.smooth(average, 3) - 0.5)
        return Evidence(log_odds, mixed), as_float32(np.outer(shares, changes[0]))

    def log_odds(self, shapes: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Of a lesion and of a healthy border in each (shape, cell) region, and the lesion's likeliest change."""
        along = np.einsum("sc,kcr->skr", shapes @ self._filtered, self._steps)
        curvature = np.tensordot(self._waves.energies(shapes), self._curvatures, axes=1)
        slope, hessian = (along - curvature[..., 0])[..., 1:], curvature[..., 1:, 1:] + np.eye(along.shape[2] - 1)
        best = np.linalg.solve(hessian, slope[..., None])
        gain = (slope * best[..., 0]).sum(axis=2) - np.linalg.slogdet(hessian)[1]
        each = along[..., 0] + (gain - curvature[..., 0, 0]) / 2
        lesions = each[:, :-1] + np.log(self._shares)
        changes = self._steps[..., 0] + (self._steps[..., 1:] @ best)[..., 0]
        total = np.logaddexp.reduce(lesions, axis=1)
        return total, each[:, -1], np.einsum("sk,skc->sc", np.exp(lesions - total[:, None]), changes[:, :-1])

    def _shortlist(self, matches: FloatArray, energies: FloatArray) -> IntArray:
        """The likeliest of shapes of one size, with each kind's covariance diagonal where their usual curvature is."""
        usual = np.tensordot(energies.mean(axis=0), self._curvatures[..., 1:, 1:], axes=1)
        steps = np.concatenate([self._steps[..., :1], self._steps[..., 1:] @ np.linalg.eigh(usual)[1]], axis=2)
        curvatures = as_float32(steps.mT @ self._precisions[:, None] @ steps)
        along = np.tensordot(matches, as_float32(steps), (1, 1))
        mixed = np.tensordot(energies, curvatures[..., 0], axes=1)
        own = np.tensordot(energies, curvatures.diagonal(axis1=2, axis2=3)[..., 1:], axes=1)
        rest = (np.square(along - mixed)[..., 1:] / (1 + own) - np.log1p(own)).sum(axis=2)
        each = along[..., 0] + (rest - mixed[..., 0]) / 2
        ranks = _unless_healthy((each[:, :-1] + np.log(self._shares)).max(axis=1), each[:, -1])
        return np.argsort(-ranks, kind="stable")[:_SHORTLIST]

    def _bent(self, depths: FloatArray, reach_cells: float) -> tuple[FloatArray, float]:
        """Move an ellipse's border by a smooth field, and fit its edge's width. Also returns the log Occam factor."""
        cosines, squares = self._plane.cosines(7 / _BEND_CELLS**2)
        bends = cosines * np.exp(-squares * _BEND_CELLS**2 / 4)
        bends = as_float32(bends * reach_cells / np.sqrt(np.square(bends).sum(axis=1).mean()))
        at, step, weights = *np.zeros((2, bends.shape[1] + 1)), self._waves.weights
        best = -np.inf
        at[-1] = -1  # a wide edge feels a border from further away
        for count in range(_MOST_BENDS):
            trial = at + step
            steepness = np.exp(_EDGE_SPREAD * trial[-1]) / _EDGE_CELLS
            logits = as_float32(steepness * (depths + bends @ trial[:-1]))
            shares = expit(logits)
            lesion, _, (change,) = self.log_odds(shares[None])
            gain = lesion[0] - trial @ trial / 2 - best
            if count and (gain <= 0 or shares @ weights < _SMALLEST_SHARE * weights.sum()):
                step = step / 3
                if step @ step < 0.05:
                    break
                continue
            at, best, kept = trial, lesion[0] - trial @ trial / 2, shares
            slopes = as_float32((shares * (1 - shares))[:, None] * np.c_[steepness * bends, _EDGE_SPREAD * logits])
            products = self._waves.products(np.c_[slopes, shares], as_float32(change @ self._precisions @ change))
            hessian = products[:-1, :-1] + np.eye(len(at))
            step = np.linalg.solve(hessian, slopes.T @ as_float32(self._filtered @ change) - products[:-1, -1] - at)
            if gain < 0.1:
                break
        return kept, float(at @ at + np.linalg.slogdet(hessian)[1]) / 2

    def _roughness(self, shares: FloatArray, change: FloatArray) -> float:
        """How much more the rest of this slice varies in the lesion's way than the training exams did; at least 1.

        An artefact that no training exam had would otherwise pass for overwhelming evidence.
        """
        filters = (self._precisions @ change)[self._waves.bands]
        left = (self._waves.amplitudes(self._components - np.outer(shares, change)) * filters).sum(axis=1)
        return max(float(np.mean(left**2 / (filters @ change))) / _USUAL_ROUGHNESS, 1)


def _unless_healthy(lesion: FloatArray, border: FloatArray) -> FloatArray:
    """For choosing a region: its log-odds, but no more than even where a healthy border is the likelier."""
    lead = lesion - border - _HEALTHY_BORDER
    return np.asarray(np.where(lead < 0, np.minimum(lesion, lead), lesion))


def weigh(texture: Texture, one: Slice, least_log_odds: float) -> Evidence | None:
    """The odds are the likeliest lesion's. Where it passes the threshold, so may others, which are drawn with it."""
    if (precisions := texture.precisions(one)) is None:
        return None
    scales = _Scales(texture, one, precisions)
    first, change = scales.weigh()
    shares = first.shares
    for _ in range(_MOST_LESIONS - 1 if first.log_odds > least_log_odds else 0):
        scales.take_out(change)
        further, change = scales.weigh()
        if further.log_odds < least_log_odds + _FURTHER:
            break
        shares = np.maximum(shares, further.shares)
    return Evidence(first.log_odds, shares)
