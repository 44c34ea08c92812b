"""The artefacts of simulated scans: their kinds, frequencies and severities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from spinscout.core.image import FloatArray, as_float32
from spinscout.simulate.asl.head import draw_clipped_normal

LABELLING = "poor labelling"
ARRIVAL = "delayed arrival"
MOTION = "motion"
CONTRAST = "low contrast"
SIGNAL = "low signal"
COVERAGE = "coverage"
REASONS = (LABELLING, ARRIVAL, MOTION, CONTRAST, SIGNAL, COVERAGE)

# The paper's 27 outliers, which had 20, 6, 7, 1 and 1 of the first five reasons, and one with a truncated brain.
# The paper does not say which reasons occurred together.
_REASON_COMBINATIONS: list[tuple[str, ...]] = [
    *[(LABELLING,)] * 13,
    *[(LABELLING, ARRIVAL)] * 3,
    *[(LABELLING, MOTION)] * 4,
    *[(ARRIVAL,), (MOTION,)] * 2,
    *[(ARRIVAL, MOTION), (CONTRAST,), (SIGNAL,), (COVERAGE,)],
]
_LEFT, _RIGHT, _VERTEBRAL = np.eye(3, dtype=bool)
_ALL = _LEFT | _RIGHT | _VERTEBRAL
# The arteries, and the fraction of their label that remains at severity 0. Healthy CBF varies more from front to back
# than between the sides, and a uniform loss is only evident once it takes the highest normal CBF below the lowest.
_LABELLING_ARTEFACTS = ((_LEFT, 0.65), (_RIGHT, 0.65), (_VERTEBRAL, 0.55), (_ALL, 0.4))
HEAD_RADIUS_MM = 50.0  # converts an angle to a displacement (Power 2012)


def assign_artefacts(rng: np.random.Generator, scan_count: int, outlier_count: int) -> list[dict[str, float]]:
    """Draw each scan's reasons, with severities from 0 (subtle) to 1 (gross). A normal scan has none."""
    combinations = [
        _REASON_COMBINATIONS[index]
        for _ in range(0, outlier_count, len(_REASON_COMBINATIONS))
        for index in rng.permutation(len(_REASON_COMBINATIONS))
    ]
    assignments: list[dict[str, float]] = [{} for _ in range(scan_count)]
    for scan, reasons in zip(rng.permutation(scan_count)[:outlier_count], combinations, strict=False):
        assignments[scan] = {reason: rng.random() ** 2 for reason in reasons}  # mild artefacts are more common
    return assignments


@dataclass(frozen=True)
class Conditions:
    """The acquisition conditions of one scan."""

    efficiency: FloatArray  # per artery, relative to the sequence's nominal one
    late: FloatArray  # per artery: 1 where its blood is delayed, else 0
    late_arrival_s: float  # the mean arrival time in grey matter, were all arteries late
    positions_mm: FloatArray  # (frame, 6): translations, then rotations as arcs at HEAD_RADIUS_MM
    flattening: float  # fraction of the perfusion image that has lost its tissue contrast
    sensitivity: float  # of the receiver, against a fixed thermal noise
    headroom_mm: float  # from the top of the brain up to the top of the slab


def _draw_positions(rng: np.random.Generator, frame_count: int, severity: float | None) -> FloatArray:
    def draw_displacements(lengths_mm: FloatArray) -> FloatArray:
        directions = rng.standard_normal((frame_count, 6)) * [0.4, 0.6, 1, 1, 0.4, 0.4]  # mostly nodding
        return directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths_mm[:, None]

    def select_frames(count: int) -> FloatArray:
        return as_float32(rng.permutation(frame_count) < count)

    jitter_mm = 0.05 * np.exp(0.45 * draw_clipped_normal(rng))
    steps = draw_displacements(np.full(frame_count, 0.6 * jitter_mm)) + draw_displacements(
        select_frames(rng.integers(3).item()) * rng.uniform(0.1, 0.4)
    )
    positions = steps.cumsum(axis=0) + draw_displacements(np.full(frame_count, jitter_mm))
    if severity is not None:
        jumps = draw_displacements(
            select_frames(round(frame_count * (0.25 + 0.25 * severity))) * rng.uniform(0.7, 1.3, frame_count)
        )
        offset = np.zeros(6)
        for frame in range(1, frame_count):
            offset = 0.7 * offset + jumps[frame] * (1.2 + 3.3 * severity)  # the padding pushes the head back
            positions[frame] += offset
    return as_float32(positions)


def draw_conditions(rng: np.random.Generator, artefacts: Mapping[str, float], frame_count: int) -> Conditions:
    """Draw the conditions of a scan whose `artefacts` map reasons to severities from 0 to 1."""

    def interpolate_severity(reason: str, normal: float, subtle: float, gross: float) -> float:
        return subtle + (gross - subtle) * artefacts[reason] if reason in artefacts else normal

    # Everything is drawn for every scan, so that one seed gives the same scan with and without an artefact.
    efficiency = 0.96 + 0.02 * draw_clipped_normal(rng, 3)
    unlabelled, max_retained = _LABELLING_ARTEFACTS[rng.choice(len(_LABELLING_ARTEFACTS), p=[0.25, 0.25, 0.2, 0.3])]
    retained = interpolate_severity(LABELLING, 1, max_retained, 0.1)
    late = rng.choice([_LEFT, _RIGHT, _ALL], p=[0.15, 0.15, 0.7]) & (ARRIVAL in artefacts)
    cut_mm = (
        interpolate_severity(COVERAGE, 0, -28, -60)
        if rng.random() < 0.65
        else interpolate_severity(COVERAGE, 0, 50, 75)
    )
    return Conditions(
        efficiency=as_float32(efficiency * np.where(unlabelled, retained, 1)),
        late=as_float32(late),
        # The carotids' blood is the first to arrive, so a delay of theirs alone must be longer to show.
        late_arrival_s=interpolate_severity(ARRIVAL, 0, 2.15, 3.0)
        if late.all()
        else interpolate_severity(ARRIVAL, 0, 2.65, 3.3),
        flattening=interpolate_severity(CONTRAST, 0, 0.7, 1),
        sensitivity=1 / interpolate_severity(SIGNAL, 1, 5, 14),
        headroom_mm=rng.uniform(-3, 8) + cut_mm,
        positions_mm=_draw_positions(rng, frame_count, artefacts.get(MOTION)),
    )
