"""Faint lesions of a known kind, and how they are reconciled with the regions that the open search finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinscout.anomaly.region_search.search import RegionCandidate
from spinscout.anomaly.stroke_prior.evidence import weigh
from spinscout.anomaly.stroke_prior.gaussian_field import ResidualSample, Texture
from spinscout.anomaly.stroke_prior.slice_cells import Plane
from spinscout.compute.device import limit_torch_threads
from spinscout.compute.kernels import map_in_threads
from spinscout.core.image import BoolArray, FloatArray, IntArray

_USUAL_LOG_ODDS = -1.0  # over this, healthy exams are not as the Gaussian field describes them
_NO_EVIDENCE = 8.0  # this far under the threshold, the strength is 0
_SAME_DICE = 0.5
_CHANCE, _AGREEMENT = 0.6, 10.0  # each unit of the open search's strength beyond chance adds that to the log-odds
_CLEAR = 1.75  # the strength from which the open search, which assumes no shape, adds to the region
_SIDE_MARGIN = 1.3  # the open search sees a boundary equally from both sides, while the kinds have a sign
_ELSEWHERE = -2.0  # a finding's likeness in the slices that it has no say in


@dataclass(frozen=True)
class Candidate:
    """The likeliest lesion of a known kind in one slice."""

    rows: IntArray  # the slice's voxels
    shares: FloatArray  # (row,): over 0.5 inside the lesion
    log_odds: float


@dataclass(frozen=True)
class KnownLesions:
    """The calibrated test for them."""

    textures: Sequence[Texture]  # the one in use, then each calibration fold's
    least_log_odds: float


def strength_of(log_odds: float, least: float) -> float:
    """As a multiple of the threshold. It grows about in proportion to the lesion's contrast."""
    return float(np.sqrt(max(1 + (log_odds - least) / _NO_EVIDENCE, 0.01)))


def fuse_detections(
    opened: Sequence[RegionCandidate], threshold: float, found: Sequence[Candidate], least_log_odds: float
) -> tuple[list[RegionCandidate], list[tuple[Candidate, float]]]:
    """What stands of the open search's findings, and of the candidates, each with its strength.

    Where both see one region, their evidence adds up. Otherwise the stronger has the slice: a lesion may be of no
    known kind, and the healthy side of a boundary can look like a lesion to either.
    """
    opened, ours = [replace(one, likeness=one.likeness.copy()) for one in opened], []
    for candidate in found:
        rows, region = candidate.rows, candidate.shares > 0.5
        here = [(one, one.contrast / threshold) for one in opened if one.region[rows].any()]
        twin, theirs = next((pair for pair in here if _dice(pair[0].region[rows], region) > _SAME_DICE), (None, 0))
        log_odds = candidate.log_odds + _AGREEMENT * max(theirs - _CHANCE, 0)
        strength = max(strength_of(log_odds, least_log_odds), theirs)
        bar = strength * (_SIDE_MARGIN if strength >= 1 else 1)
        is_beaten = any(own > bar or (own >= 1 and _outranks(one.region[rows], region)) for one, own in here)
        if twin and theirs > _CLEAR:
            twin.likeness[rows] = np.maximum(twin.likeness[rows], candidate.shares)
        elif twin or not is_beaten:
            for one in opened:
                if not twin or one is twin or one.contrast < threshold:
                    one.likeness[rows] = _ELSEWHERE
            ours.append((candidate, strength))
    return opened, ours


def candidates(texture: Texture, exam: ResidualSample, least_log_odds: float = np.inf) -> list[Candidate]:
    """Return the most probable stroke in each slice that can be tested."""

    @limit_torch_threads()
    def likeliest(where: tuple[Plane, FloatArray]) -> Candidate | None:
        if not (one := texture.slice(exam, *where)) or not (evidence := weigh(texture, one, least_log_odds)):
            return None
        shares = one.plane.to_voxels(np.minimum(evidence.shares, evidence.shares * one.solid))
        return Candidate(one.plane.rows, shares, evidence.log_odds)

    return list(filter(None, map_in_threads(likeliest, texture.planes(exam.sample))))


def threshold_from(held_out: Sequence[float]) -> float:
    """The threshold, from each held-out healthy exam's greatest log-odds.

    At best it is even odds, which about one healthy exam in 40 reaches, mostly in a small region. Where two exams score
    high, healthy brains hold something that the field does not describe. Fewer than seven show the field less well.
    """
    misfit = max(float(np.quantile(held_out, 0.8, method="nearest")) - _USUAL_LOG_ODDS, 0)
    return 1.5 * misfit + 20 * max(1 / len(held_out) - 1 / 7, 0)


def _outranks(opened: BoolArray, candidate: BoolArray) -> bool:
    """A region holds the candidate, as its core, or is larger than any candidate can be."""
    return bool((opened & candidate).sum() > 0.8 * candidate.sum() or opened.mean() > 0.5)


def _dice(first: BoolArray, second: BoolArray) -> float:
    return float(2 * (first & second).sum() / max(int(first.sum() + second.sum()), 1))
