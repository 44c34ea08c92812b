"""Making a calibrated model from healthy exams."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from spinscout.anomaly.mamba import paper
from spinscout.anomaly.model import FOLDS, PAPER_DETECTOR, Detector, select_usable_voxels
from spinscout.anomaly.protocol import Protocol, Sample, impute_frame_medians
from spinscout.anomaly.region_search import detectors, ensemble
from spinscout.anomaly.region_search.search import Search
from spinscout.anomaly.region_search.whitening import fit_space
from spinscout.anomaly.stroke_prior import fusion
from spinscout.anomaly.stroke_prior.gaussian_field import ResidualSample, Texture
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import CPU, apply_in_chunks_to_numpy, limit_torch_threads, seed_torch
from spinscout.core.image import IntArray
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress, scale_progress

_PAPER_QUANTILE = 0.995  # of held-out healthy voxels' scores
_SECOND_TEST = 1.35  # raises the open search's threshold, since the other test finds faint strokes at less risk
_SICK = 1.5  # times the threshold
_NAMED = 3.0  # the log-odds to spare before a control is named as lesioned, since each of them is a chance


def assign_folds(samples: Sequence[Sample]) -> list[IntArray]:
    """Each voxel's fold: by animal, or within a single exam by large blocks, since neighbours are alike."""
    if len(samples) > 1:
        return [np.full(len(sample.values), index % FOLDS) for index, sample in enumerate(samples)]
    points = np.argwhere(samples[0].mask)
    side = int(np.clip(np.sqrt(samples[0].mask.sum(axis=(0, 1)).max() / FOLDS), 2, 64))
    blocks = (points - points.min(axis=0)) // (side, side, 1)
    return [blocks.sum(axis=1) % FOLDS]


@limit_torch_threads()
@limit_blas_threads
def train_detector(
    samples: Sequence[Sample],
    protocol: Protocol,
    detector: str = "mamba",
    epochs: int | None = None,
    device: torch.device = CPU,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Detector:
    """Learn healthy exams, and calibrate on voxels that were held out."""
    samples = [select_usable_voxels(sample) for sample in samples]
    folds = assign_folds(samples)

    def training_set(fold: int) -> list[Sample]:
        return [sample.take(own != fold) for sample, own in zip(samples, folds, strict=True) if (own != fold).any()]

    with seed_torch(seed):
        if detector == PAPER_DETECTOR:
            network = paper.PaperNetwork(protocol).to(device)
            network.fit(
                np.concatenate([impute_frame_medians(one.values) for one in training_set(0)]),
                epochs or paper.EPOCH_COUNT,
                progress,
            )
            held = [
                impute_frame_medians(one.values)[own == 0]
                for one, own in zip(samples, folds, strict=True)
                if (own == 0).any()
            ]
            scores = [apply_in_chunks_to_numpy(network, values, device)[:, 0] for values in held]
            limits = [float(np.quantile(values, _PAPER_QUANTILE)) for values in (np.concatenate(scores), *scores)]
            return Detector(protocol, detector, (), network, limits[0], tuple(limits[1:]))
        members, count = [], 1 + max(int(own.max()) for own in folds)
        for fold in range(count):
            seen = training_set(fold)
            steps = -(-epochs * sum(len(one.values) for one in seen) // detectors.BATCH) if epochs else detectors.STEPS
            report = scale_progress(progress, fold / count, (fold + 1) / count)
            members.append(ensemble.Member.fit(detectors.DETECTORS[detector], seen, protocol, steps, device, report))
    residuals = [ensemble.held_out(members, own, one, device) for one, own in zip(samples, folds, strict=True)]
    contrasts = [Search(own).best().contrast for own in residuals]
    threshold, slices = ensemble.threshold_from(contrasts), int(np.median([one.slices for one in samples]))
    model = Detector(protocol, detector, members, None, threshold, tuple(contrasts), slices=slices)
    if len(samples) >= FOLDS:
        model = _with_known_lesions(model, list(map(ResidualSample.of, samples, residuals)))
    progress(ProgressEvent(1, "Training"))
    return model


def _with_known_lesions(model: Detector, exams: Sequence[ResidualSample]) -> Detector:
    """Add the test for known kinds of lesion, from whole healthy exams and their held-out expected spectra."""
    # A sick control would teach that its lesion is healthy.
    healthy = {index: exam for index, exam in enumerate(exams) if model.held_out[index] < _SICK * model.threshold}
    spaces = [fit_space([exam.sample for exam in healthy.values()])[0], *(member.space for member in model.members)]
    textures = []
    for fold, space in enumerate(spaces, start=-1):
        seen = [exam for index, exam in healthy.items() if index % FOLDS != fold]
        texture = seen and Texture.fit(space, model.protocol, seen)
        if not texture:
            return model
        textures.append(texture)
    found = [fusion.candidates(textures[1 + index % FOLDS], exam) for index, exam in enumerate(exams)]
    odds = [max((one.log_odds for one in own), default=0) for own in found]
    least, threshold = fusion.threshold_from([odds[index] for index in healthy]), _SECOND_TEST * model.threshold
    held_out = np.maximum(model.held_out, [threshold * fusion.strength_of(one - _NAMED, least) for one in odds])
    lesions = fusion.KnownLesions(textures, least)
    return replace(model, threshold=threshold, held_out=tuple(held_out.tolist()), known_lesions=lesions)
