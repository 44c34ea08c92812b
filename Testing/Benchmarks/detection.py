"""Every detector on unseen simulated rats, a second phantom and the stroke rat; and the Mamba-AE paper's ablations.

Usage: detection.py [rats] [cohorts] [phantom] [stroke] [speed] [paper] [ablations].
These seeds were not used to choose any setting.
"""

import functools
import sys
import time
from dataclasses import replace

import common
import numpy as np
import torch
from second_phantom import phantom
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from torch import nn

from spinscout.anomaly import model
from spinscout.anomaly.mamba import paper
from spinscout.anomaly.mamba.block import create_mamba_mixer
from spinscout.anomaly.metrics import compute_detection_metrics
from spinscout.anomaly.protocol import Protocol, impute_frame_medians
from spinscout.anomaly.region_search.detectors import DETECTORS
from spinscout.anomaly.region_search.whitening import LEADING, aligned, fit_space
from spinscout.anomaly.training import train_detector
from spinscout.compute.device import apply_in_chunks_to_numpy, seed_torch, select_device
from spinscout.core.progress import ignore_progress
from spinscout.numerics.smoothing import compute_local_mean
from spinscout.simulate.cest.scanner import simulate_exam
from spinscout.simulate.cest.tissues import STAGES

SEED, PAPER_SEED, RATS, ABLATION_EPOCHS = 700, 300, 30, 10
DEVICE = select_device("auto")
HEALTHY = {"as trained": {}, "B1 +5%": {"b1": 1.05}, "B1 -5%": {"b1": 0.95}, "twice the noise": {"noise": 0.02}}


class Cohort:
    """Seven healthy rats to train on, and groups of others, each as a sample and its true lesion."""

    def __init__(self, make, groups, seed=SEED):
        exams = [make((seed, 0, index)) for index in range(7)]
        self.protocol = Protocol.of(common.correct_exam(exams[0]).spectra)
        self.training = [self._case(exam)[0] for exam in exams]
        self.groups = {
            name: [self._case(make((seed, 1 + number, index), **options)) for index in range(RATS)]
            for number, (name, options) in enumerate(groups.items())
        }

    def _case(self, exam):
        corrected = common.correct_exam(exam)
        return self.protocol.sample(corrected.spectra, corrected.measured), exam.lesion.data[exam.brain.data]


@functools.cache
def rats(seed=SEED):
    return Cohort(simulate_exam, {stage: {"stage": stage} for stage in STAGES} | HEALTHY, seed)


def mean_of(name, scores, cases):
    return np.mean(
        [compute_detection_metrics(score, truth)[name] for score, (_, truth) in zip(scores, cases, strict=True)]
    )


def describe(scores, cases):
    if cases[0][1].any():
        return " / ".join(
            f"{mean_of(name, scores, cases):.{digits}f}" for name, digits in (("auc", 3), ("dice", 2), ("best_dice", 2))
        )
    return f"{1 - mean_of('specificity', scores, cases):.1%} ({sum((score > 1).any() for score in scores)})"


def compare(title, cohort, detectors, more_rows=()):
    rows = []
    for name, options in detectors.items():
        trained = train_detector(cohort.training, cohort.protocol, device=DEVICE, **options)
        variants = {name: trained}
        if name == "mamba":
            variants["mamba, open search alone"] = replace(trained, known_lesions=None)
        for label, variant in variants.items():
            scores = [[variant.detect(sample, DEVICE).score for sample, _ in cases] for cases in cohort.groups.values()]
            rows.append([label, *map(describe, scores, cohort.groups.values())])
    print(f"\nLesions: AUC / Dice / best Dice. Healthy: share marked (rats with any mark, of {RATS}).")
    common.print_table(title, ["detector", *cohort.groups], [*rows, *more_rows])


def labelled_ceiling(cases):
    """AUC of a linear classifier trained on the other rats' labels, and told each rat's healthy mean."""
    features = [
        compute_local_mean(
            impute_frame_medians(one.values) - impute_frame_medians(one.values)[~truth].mean(axis=0), one.mask, 1
        )
        for one, truth in cases
    ]
    scores = []
    for index, own in enumerate(features):
        others = [number for number in range(len(cases)) if number != index]
        labels = np.concatenate([cases[number][1] for number in others])
        classifier = LinearDiscriminantAnalysis("lsqr", 1e-4).fit(np.concatenate([features[n] for n in others]), labels)
        scores.append(classifier.decision_function(own))
    return f"{mean_of('auc', scores, cases):.3f} / - / {mean_of('best_dice', scores, cases):.2f}"


def voxelwise(cohort, components):
    """A mixture's likelihood of the same denoised, aligned spectra, pooled at the width that suits the labels best."""
    space, white = fit_space(cohort.training)
    mixture = GaussianMixture(components, reg_covar=0.05, random_state=0).fit(white[:, :LEADING].astype(float))

    def scores(sample, before, after):
        own = space.whiten(aligned(sample.values, space.typical(sample.values), space.centre))[:, :LEADING]
        surprise = -mixture.score_samples(compute_local_mean(own, sample.mask, before))
        return compute_local_mean(np.minimum(surprise, np.quantile(surprise, 0.9)), sample.mask, after)

    def best(cases):
        pooled = [[scores(sample, a, b) for sample, _ in cases] for a in (0, 0.7, 1.2) for b in (1, 2, 3)]
        return "{:.3f} / - / {:.2f}".format(
            *max((mean_of("auc", s, cases), mean_of("best_dice", s, cases)) for s in pooled)
        )

    return [best(cases) if cases[0][1].any() else "-" for cases in cohort.groups.values()]


def on_rats():
    detectors = {name: {"detector": name} for name in DETECTORS}
    ceiling = [
        "classifier given labels",
        *(labelled_ceiling(rats().groups[stage]) for stage in STAGES),
        *"-" * len(HEALTHY),
    ]
    usual = [[f"{name}, voxel by voxel", *voxelwise(rats(), count)] for name, count in (("mahalanobis", 1), ("gmm", 6))]
    compare("Simulated rats", rats(), detectors, [*usual, ceiling])


def on_more_cohorts():
    """Dice at the model's threshold hangs on a few faint lesions, so one cohort does not settle it."""
    rows = []
    for seed in range(SEED + 1, SEED + 4):
        cohort = rats.__wrapped__(seed)
        trained = train_detector(cohort.training, cohort.protocol, device=DEVICE)
        scores = [[trained.detect(sample, DEVICE).score for sample, _ in cases] for cases in cohort.groups.values()]
        rows.append([seed, *map(describe, scores, cohort.groups.values())])
    common.print_table("The default detector on more cohorts", ["seed", *cohort.groups], rows)


def paper_preset():
    compare("The paper preset", rats(PAPER_SEED), {"paper preset": {"detector": model.PAPER_DETECTOR}})


def on_phantom():
    groups = {f"{share:.0%} lesion": {"lesion_share": share} for share in (0.02, 0.06, 0.15, 0.3)} | {"healthy": {}}
    compare("Second phantom", Cohort(phantom, groups), {name: {"detector": name} for name in DETECTORS})


def on_stroke_rat():
    import tempfile
    from pathlib import Path

    from spinscout.settings import CestSettings, EvaluateSettings, TrainSettings
    from spinscout.workflows.cest import cest
    from spinscout.workflows.evaluate import evaluate
    from spinscout.workflows.train import train

    data, rows = common.get_data_directory() / "stroke-rat", []
    truth = EvaluateSettings(truth=(str(data / "lesion.nii.gz"),), within=(str(data / "contralateral.nii.gz"),))
    with tempfile.TemporaryDirectory() as folder:
        for name in DETECTORS:
            start, path = time.perf_counter(), Path(folder, name)
            train([data / "baseline"], path, TrainSettings(detector=name))
            taken, outputs = time.perf_counter() - start, [Path(folder, str(number)) for number in (1, 2, 3)]
            for output in outputs:
                cest(data / f"stroke-{output.name}", output, CestSettings(model=str(path)))
            rows.append(
                [name, *(f"{one['auc']:.3f} / {one['dice']:.2f}" for one in evaluate(outputs, truth)["animals"]), taken]
            )
    common.print_table("Stroke rat: AUC / Dice", ["detector", "exam 1", "exam 2", "exam 3", "training, s"], rows)


def time_scoring():
    cohort = Cohort(simulate_exam, {})
    trained = train_detector(cohort.training, cohort.protocol, device=DEVICE)
    stroke, lesion = cohort._case(simulate_exam((SEED, 1, 0), "2h"))
    samples = {"a slice": stroke, "a volume": common.make_lesion_volume(stroke, lesion)[0]}
    rows = [
        [name, len(one.values), common.measure_seconds(lambda one=one: trained.detect(one, DEVICE), 1)]
        for name, one in samples.items()
    ]
    common.print_table("Scoring", ["exam", "voxels", "seconds"], rows)


class Recurrent(nn.Module):
    def __init__(self, kind, architecture):
        super().__init__()
        self.cell = kind(architecture.width, architecture.width, batch_first=True)

    def forward(self, sequence):
        with torch.backends.cudnn.flags(enabled=False):  # it would move the weights out of the trainer's buffer
            return self.cell(sequence)[0]


def perceptron(architecture):
    width = architecture.width
    return nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))


BACKBONES = {
    "MLP": perceptron,
    "RNN": functools.partial(Recurrent, nn.RNN),
    "LSTM": functools.partial(Recurrent, nn.LSTM),
}


def ablations():
    cohort, rows = rats(PAPER_SEED), []
    variants = {
        f"{name}, joint loss": (mixer, paper.LossWeights())
        for name, mixer in (BACKBONES | {"Mamba": create_mamba_mixer}).items()
    }
    variants |= {
        "Mamba, data loss": (create_mamba_mixer, paper.LossWeights(feature=0)),
        "Mamba, feature loss": (create_mamba_mixer, paper.LossWeights(data=0)),
    }
    for name, (mixer, loss) in variants.items():
        with seed_torch(PAPER_SEED):
            network = paper.PaperNetwork(cohort.protocol, mixer).to(DEVICE)
            network.fit(
                np.concatenate([impute_frame_medians(one.values) for one in cohort.training]),
                ABLATION_EPOCHS,
                ignore_progress,
                loss_weights=loss,
            )
        groups = [cohort.groups[stage] for stage in STAGES]
        scores = [
            [apply_in_chunks_to_numpy(network, impute_frame_medians(one.values), DEVICE)[:, 0] for one, _ in cases]
            for cases in groups
        ]
        rows.append([name, *(mean_of("auc", *pair) for pair in zip(scores, groups, strict=True))])
    common.print_table(f"The paper's ablations, AUC after {ABLATION_EPOCHS} epochs", ["variant", *STAGES], rows)


if __name__ == "__main__":
    parts = {
        "rats": on_rats,
        "cohorts": on_more_cohorts,
        "phantom": on_phantom,
        "stroke": on_stroke_rat,
        "speed": time_scoring,
        "paper": paper_preset,
        "ablations": ablations,
    }
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
