"""A trained, calibrated model: what it says of an exam, and how it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from spinscout.anomaly import serialization
from spinscout.anomaly.mamba import paper
from spinscout.anomaly.protocol import Protocol, Sample, impute_frame_medians
from spinscout.anomaly.region_search import detectors, ensemble
from spinscout.anomaly.region_search.search import Search
from spinscout.anomaly.region_search.whitening import Space
from spinscout.anomaly.serialization import GAUSSIAN_FIELD_KEYS, WHITENING_KEYS, Arrays
from spinscout.anomaly.stroke_prior import fusion
from spinscout.anomaly.stroke_prior.gaussian_field import ResidualSample, Texture
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import CPU, apply_in_chunks_to_numpy, limit_torch_threads, seed_torch
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.errors import InputError

FOLDS = 3
FEWEST_VOXELS = 60
PAPER_DETECTOR = "mamba-paper"


@dataclass(frozen=True)
class Region:
    """A connected set of voxels above the threshold."""

    voxels: BoolArray
    strength: float  # its contrast over the threshold
    drivers: FloatArray  # (frame,): each frame's share of that contrast


@dataclass(frozen=True)
class VoxelScores:
    """A detector's result for one sample."""

    score: FloatArray  # (voxel,): a lesion is above 1; NaN where the spectrum is incomplete
    residual: FloatArray  # (voxel, frame): the spectrum less the expected one
    regions: list[Region] = field(default_factory=list)  # those above the threshold
    shift: float = 0.0  # of the healthy part from the training exams, as a Mahalanobis distance
    is_cut_short: bool = False  # the search stopped at its most regions
    knows_lesions: bool = False  # the test for known lesions ran on some slice


@dataclass(frozen=True)
class Detector:
    """A trained and calibrated detector for one protocol."""

    protocol: Protocol
    detector: str  # a key of DETECTORS, or PAPER
    members: Sequence[ensemble.Member]
    published: paper.PaperNetwork | None
    threshold: float
    held_out: tuple[float, ...]  # each training exam's statistic, from the fold that did not see it
    known_lesions: fusion.KnownLesions | None = None
    slices: int | None = None  # of a training exam

    def unseen_by(self, training_exam: int) -> "Detector":
        """The part that did not train on this one of several training exams, counted from 0."""
        if len(self.held_out) < 2 or self.published:
            raise ValueError("every part of this model has seen that exam")
        fold, lesions = training_exam % FOLDS, self.known_lesions
        lesions = lesions and replace(lesions, textures=[lesions.textures[1 + fold]])
        return replace(self, members=[self.members[fold]], known_lesions=lesions)

    @limit_torch_threads()
    @limit_blas_threads
    def detect(
        self, sample: Sample, device: torch.device = CPU, healthy: BoolArray | None = None, side: int = 1
    ) -> VoxelScores:
        """Score an exam. `healthy` voxels, where known, settle which side of a boundary is the lesion.

        Regions are judged by their size in voxels, so voxels finer than in training are binned, by `side` each way.
        """
        usable, rows = sample.usable, np.full(len(sample.values), -1)
        sample, rows[usable] = select_usable_voxels(sample), np.arange(usable.sum())
        if side > 1:
            sample, rows[usable] = sample.bin_in_plane(side)
            _check_size(len(sample.values))
        if self.published:
            outputs = apply_in_chunks_to_numpy(self.published.to(device), impute_frame_medians(sample.values), device)
            found = VoxelScores(outputs[:, 0] / self.threshold, sample.values - outputs[:, 1:])
        else:
            own = None if healthy is None else np.bincount(rows[usable], healthy[usable]) > 0
            found = self._searched(sample, own, device)
        if side == 1 and usable.all():
            return found
        score, residual = found.score[rows], found.residual[rows]
        score[~usable] = residual[~usable] = np.nan
        regions = [replace(region, voxels=region.voxels[rows] & usable) for region in found.regions]
        return replace(found, score=as_float32(score), residual=as_float32(residual), regions=regions)

    def _searched(self, sample: Sample, healthy: BoolArray | None, device: torch.device) -> VoxelScores:
        # More slices than in training are more chances of a false region.
        more = np.log(max(sample.slices / (self.slices or np.inf), 1))
        threshold, lesions = self.threshold * (1 + 0.06 * more), self.known_lesions
        findings, residuals = ensemble.find(self.members, sample, threshold, healthy, device)
        is_cut_short = sum(one.contrast >= threshold for one in findings) == ensemble.MAX_REGION_COUNT
        exam, search = ResidualSample.of(sample, residuals), Search(residuals)
        least = lesions.least_log_odds + more if lesions else np.inf
        candidates = fusion.candidates(lesions.textures[0], exam, least) if lesions else []
        findings, drawn = fusion.fuse_detections(findings, threshold, candidates, least)
        score = np.max([ensemble.score_of(one.likeness, one.contrast / threshold) for one in findings], axis=0)
        regions = [_region(one.likeness > 0.5, one.contrast / threshold, one.signature) for one in findings]
        for candidate, strength in drawn:
            score[candidate.rows] = np.maximum(score[candidate.rows], ensemble.score_of(candidate.shares, strength))
            if strength >= 1:
                voxels = np.zeros(len(score), bool)
                voxels[candidate.rows] = candidate.shares > 0.5
                regions.append(_region(voxels, strength, search.signature(voxels)))
        regions = [one for one in regions if one.strength >= 1 and one.voxels.any()]
        regions.sort(key=lambda one: -one.strength)
        space = self.members[0].space
        shift = (2 * space.strangeness(space.typical(sample.values, score <= np.maximum(1, score.min())))) ** 0.5
        return VoxelScores(as_float32(score), exam.residual, regions, shift, is_cut_short, bool(candidates))

    def stored(self) -> tuple[Arrays, dict[str, Any]]:
        """Return the arrays and the JSON description of a model file."""
        lesions = self.known_lesions
        arrays = serialization.encode_parameters(self.published) if self.published else {}
        for index, member in enumerate(self.members):
            arrays |= serialization.encode_fields(member.space, WHITENING_KEYS, f"{index}/")
            arrays |= serialization.encode_parameters(member.detector, f"{index}/detector.")
            arrays[f"{index}/metric"] = member.metric
        for index, texture in enumerate(lesions.textures if lesions else ()):
            arrays |= serialization.encode_fields(texture.space, WHITENING_KEYS, f"texture {index}/")
            arrays |= serialization.encode_fields(texture, GAUSSIAN_FIELD_KEYS, f"texture {index}/")
        return arrays, {
            "protocol": serialization.encode_protocol(self.protocol),
            "detector": self.detector,
            "members": len(self.members),
            "threshold": self.threshold,
            "held_out": self.held_out,
            "slices": self.slices,
            "known_lesions": lesions and {"textures": len(lesions.textures), "least_log_odds": lesions.least_log_odds},
        }

    @classmethod
    def from_stored(cls, arrays: Arrays, description: dict[str, Any]) -> "Detector":
        """Invert `stored`, for files of format 1 or 2."""
        protocol = serialization.decode_protocol(description["protocol"])
        name = description["detector"]

        def decode_space(prefix: str) -> Space:
            return Space(**serialization.decode_fields(arrays, WHITENING_KEYS, prefix))

        members = []
        published = None
        with seed_torch(0):  # constructing a network draws random numbers
            for index in range(description["members"]):
                space = decode_space(f"{index}/")
                detector = detectors.DETECTORS[name](space, protocol.lengths)
                serialization.load_parameters(detector, arrays, f"{index}/detector.")
                members.append(ensemble.Member(space, detector, arrays[f"{index}/metric"]))
            if name == PAPER_DETECTOR:
                published = paper.PaperNetwork(protocol)
                serialization.load_parameters(published, arrays)
        if lesions := description.get("known_lesions"):
            textures = [
                Texture(decode_space(prefix), **serialization.decode_fields(arrays, GAUSSIAN_FIELD_KEYS, prefix))
                for prefix in (f"texture {index}/" for index in range(lesions["textures"]))
            ]
            lesions = fusion.KnownLesions(textures, lesions["least_log_odds"])
        threshold = float(description["threshold"])
        held_out = tuple(description["held_out"])
        return cls(protocol, name, members, published, threshold, held_out, lesions, description.get("slices"))


def _region(voxels: BoolArray, strength: float, signature: FloatArray) -> Region:
    return Region(voxels, float(strength), signature**2 / max(float((signature**2).sum()), 1e-30))


def select_usable_voxels(sample: Sample) -> Sample:
    """Return the usable voxels of `sample`; raise InputError if there are too few."""
    _check_size(int(sample.usable.sum()))
    return sample if sample.usable.all() else sample.take(sample.usable)


def _check_size(voxels: int) -> None:
    if voxels < FEWEST_VOXELS:
        raise InputError(
            f"only {voxels} voxels in the mask have a spectrum, and a detector needs {FEWEST_VOXELS}",
            "Give a larger mask",
        )
