"""Benchmark ASL quality control on the artefacts of image_artefacts.py, added to simulated and real series.

Usage: python Testing/Benchmarks/asl_artefacts.py DIRECTORY [COHORT...] [--types held-out] [--seed 602] [--scans 60]
COHORT is a simulated protocol, or `real`. DIRECTORY caches the cohorts and results. 30% of the scans get an artefact.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from asl import simulate_cohort
from common import get_data_directory, print_table
from image_artefacts import HELD_OUT, TUNING
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.metrics import roc_auc_score

from spinscout.io.images.nifti import open_nifti, write_nifti
from spinscout.settings import AslSettings
from spinscout.workflows.asl import asl

ARTEFACT_FRACTION = 0.3
COLUMNS = {"Metrics": "metric_score", "VAE-GAN": "network_score", "Texture": "texture_score", "All": "score"}
REAL_M0_COUNT = 5
REAL_PAIR_COUNT = 12


def write_real_variant(directory, generator):
    """Write ds000240 with a random subset of its pairs, in a random pose and size."""
    source = get_data_directory() / "asl/ds000240"
    image = open_nifti(source / "sub-01_asl.nii.gz").load()
    lines = (source / "sub-01_aslcontext.tsv").read_text().split()
    starts = np.flatnonzero([line == "label" for line in lines[:-1]])
    starts = np.sort(generator.choice(starts, REAL_PAIR_COUNT, replace=False))
    indices = [*range(REAL_M0_COUNT), *np.stack([starts, starts + 1], axis=1).ravel()]
    spacing_mm = np.array(image.spacing_mm)
    rotation = Rotation.from_rotvec(generator.normal(0, 3, 3), degrees=True).as_matrix()
    matrix = rotation * generator.normal(1, 0.035, 3) * spacing_mm / spacing_mm[:, None]
    centre = (np.array(image.grid_shape) - 1) / 2
    offset = centre - matrix @ centre + generator.normal(0, 3, 3) / spacing_mm
    volumes = [ndimage.affine_transform(image.data[..., index], matrix, offset, mode="nearest") for index in indices]
    directory.mkdir(parents=True)
    write_nifti(directory / "sub-01_asl.nii.gz", image.with_data(np.abs(np.stack(volumes, axis=-1))))
    shutil.copyfile(source / "sub-01_asl.json", directory / "sub-01_asl.json")
    (directory / "sub-01_aslcontext.tsv").write_text("\n".join(lines[index] for index in indices))


def write_cohort(name, seed, options):
    """Return a cohort's directory. Each scan's directory is named by its index and its artefact."""
    cohort = options.directory / f"{name}-{seed}-{options.scans}-{options.types}"
    if cohort.exists():
        return cohort
    artefacts = HELD_OUT if options.types == "held-out" else TUNING
    generator = np.random.default_rng(seed)
    if name != "real":
        _, truth = simulate_cohort(options.directory, name, seed, max(100, 2 * options.scans - 100))
        normal_directories = [Path(path).parent for path, reasons in truth.items() if not reasons]
    for index in range(options.scans):
        artefact = list(artefacts)[index % len(artefacts)] if index < ARTEFACT_FRACTION * options.scans else "none"
        directory = cohort / f"{index}_{artefact}"
        if name == "real":
            write_real_variant(directory, generator)
        else:
            shutil.copytree(normal_directories[index], directory)
        severity = generator.uniform()
        for path in list(directory.glob("*.nii.gz")) if artefact in artefacts else ():
            image = open_nifti(path).load()
            image = artefacts[artefact](image.with_data(image.frames), severity, np.random.default_rng([seed, index]))
            write_nifti(path, image.with_data(image.data.astype(np.float32)))
    return cohort


def summarise_rows(name, rows):
    has_artefact = np.array([row["artefact"] != "none" for row in rows])
    is_flagged = np.array([bool(row["reasons"]) for row in rows])
    areas = [
        "n/a"
        if all(row[column] is None for row in rows)
        else f"{roc_auc_score(has_artefact, [row[column] or 0 for row in rows]):.3f}"
        for column in COLUMNS.values()
    ]
    return [name, *areas, *(f"{is_flagged[group].sum()} of {group.sum()}" for group in (has_artefact, ~has_artefact))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).absolute())
    parser.add_argument("cohorts", nargs="*", default=["pasl", "multi-delay", "real"])
    parser.add_argument("--types", choices=["held-out", "tuning"], default="held-out")
    for option, default in (("--seed", 602), ("--scans", 60), ("--jobs", 1)):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    table = []
    all_rows = []
    for seed, name in enumerate(options.cohorts, options.seed):
        cohort = write_cohort(name, seed, options)
        rows = asl([cohort], cohort.with_name(f"{cohort.name}-qc"), AslSettings(jobs=options.jobs))["rows"]
        rows = [row | {"artefact": Path(row["path"]).parent.name.partition("_")[2]} for row in rows]
        table.append(summarise_rows(f"{name}, seed {seed}", rows))
        all_rows += rows
    for artefact in sorted({row["artefact"] for row in all_rows} - {"none"}):
        table.append(summarise_rows(artefact, [row for row in all_rows if row["artefact"] in (artefact, "none")]))
    header = ["Scans", *COLUMNS, "Artefacts flagged", "Others flagged"]
    print_table(f"AUROC on {options.types} artefacts, then flags", header, [*table, summarise_rows("all", all_rows)])


if __name__ == "__main__":
    main()
