"""The stability of every CEST map under perturbations of real scans, as Markdown tables.

    SPINSCOUT_TEST_DATA=DIR python Testing/Benchmarks/robustness.py [SCAN...]

A region's mean is stable if it stays within 15%, or within three standard errors but at most half its value. Nothing
is denoised, because region statistics are not.
"""

import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel
import numpy as np

import spinscout as ss
from spinscout.core.image import scatter_to_grid

STROKE_REGIONS = ("stroke-rat/lesion", "stroke-rat/contralateral")
HUMAN_OPTIONS = {"variable": ("series=Mz_stack", "m0=M0_stack", "offsets=P.SEQ.w"), "offset_unit": "ppm"}
# Each scan's reading options, and its lesion and reference region.
SCANS = {
    "stroke-rat/baseline": ({}, ()),
    "stroke-rat/stroke-1": ({}, STROKE_REGIONS),
    "stroke-rat/stroke-2": ({}, STROKE_REGIONS),
    "stroke-rat/stroke-3": ({}, STROKE_REGIONS),
    "stroke-mouse-3t": ({}, ("stroke-mouse-3t/truth", "stroke-mouse-3t/healthy")),
    "glioma-rat": ({}, ("glioma-rat/truth", "glioma-rat/healthy")),
    "matlab/mouse-brain.mat": ({}, ()),
    "matlab/mouse-epi-3t.mat": ({}, ()),
    "matlab/human-7t.mat": (HUMAN_OPTIONS, ()),
    "bruker/pv6-mouse-cest": ({"t2w": "none"}, ()),
    "bruker/pv5-lemon-cest": ({"t1": "none", "t2": "none"}, ()),
    "phantom-3t/middle": ({}, ()),
    "phantom-3t/edge": ({}, ()),
}
MAX_VOXEL_COUNT = 3000  # a larger mask is subsampled by 2 in each direction
MIN_VALID_FRACTION = 0.5  # of a region; with fewer values, its mean counts as withheld


@dataclass(frozen=True)
class Scan:
    """Normalised spectra without B0 correction, and the regions to average."""

    z: np.ndarray
    offsets_ppm: np.ndarray
    mask: np.ndarray
    noise_sd: np.ndarray
    regions: list
    options: dict


def load_scan(name):
    directory = Path(os.environ["SPINSCOUT_TEST_DATA"])
    options, region_names = SCANS[name]
    spectra = ss.correct_spectra(ss.read_exam(directory / name, **options), denoise="none", motion=False)
    stack = spectra.aligned.stack
    (power,) = stack.compute_spectra(stack.image.data, spectra.mask)
    step = 1 if spectra.mask.sum() <= MAX_VOXEL_COUNT else 2

    def create_volume(values):
        return scatter_to_grid(values, spectra.mask)[::step, ::step]

    mask = np.isfinite(create_volume(spectra.values)).any(axis=3)
    regions = [
        np.atleast_3d(nibabel.load(directory / f"{region}.nii.gz").get_fdata() > 0)[::step, ::step] & mask
        for region in region_names
    ]
    options = {"b1_ut": power.b1_ut, "field_strength_t": stack.saturation.field_t, "normalized": not stack.relative}
    if spectra.aligned.field_map:
        options["b0_map_ppm"] = create_volume(spectra.aligned.field_map.water_ppm)
    noise_sd = create_volume(spectra.b0_correction.errors.noise_sd)
    return Scan(create_volume(power.values), power.offsets_ppm, mask, noise_sd, regions or [mask], options)


def select_offsets(scan, is_kept):
    return replace(scan, z=scan.z[..., is_kept], offsets_ppm=scan.offsets_ppm[is_kept])


def halve_offsets(scan):
    index_from_water = np.arange(len(scan.offsets_ppm)) - np.abs(scan.offsets_ppm).argmin()
    return select_offsets(scan, index_from_water % 2 == 0)


def shrink_mask(scan):
    """Keep only the regions, or else the half of the mask with the lower first index."""
    if len(scan.regions) > 1:
        return replace(scan, mask=scan.regions[0] | scan.regions[1])
    rows = np.indices(scan.mask.shape)[0]
    half = scan.mask & (rows <= np.median(rows[scan.mask]))
    return replace(scan, mask=half, regions=[half])


def double_noise(scan):
    return replace(scan, z=scan.z + np.sqrt(3) * scan.noise_sd * np.random.default_rng(100).normal(size=scan.z.shape))


def shift_b0(scan):
    options = {name: value + 0.2 if name == "b0_map_ppm" else value for name, value in scan.options.items()}
    return replace(scan, offsets_ppm=scan.offsets_ppm + 0.2, options=options)


PERTURBATIONS = {
    "half the offsets": halve_offsets,
    "none beyond 5 ppm": lambda scan: select_offsets(scan, np.abs(scan.offsets_ppm) < 5.05),
    "none within 2 ppm": lambda scan: select_offsets(scan, np.abs(scan.offsets_ppm) > 1.95),
    "another mask": shrink_mask,
    "twice the noise": double_noise,
    "S0 3% higher": lambda scan: replace(scan, z=scan.z / 1.03),
    "S0 3% lower": lambda scan: replace(scan, z=scan.z / 0.97),
    "B0 + 0.2 ppm": shift_b0,
}


def compute_maps(scan):
    exam = ss.Exam.from_arrays(scan.z, scan.offsets_ppm, mask=scan.mask, **scan.options)
    return ss.fit_maps(ss.correct_spectra(exam, denoise="none", motion=False))


def measure_region(maps, name, region):
    """Return the mean and the median standard error; NaN if the map is withheld there."""
    if name not in maps or np.isfinite(maps[name].data[region]).mean() < MIN_VALID_FRACTION:
        return np.nan, np.nan
    return np.nanmean(maps[name].data[region]), np.nanmedian(maps[f"{name}_se"].data[region])


def classify_change(original, perturbed):
    (mean, error), (new_mean, new_error) = original, perturbed
    if np.isnan(new_mean):
        return "withheld"
    if abs(new_mean - mean) <= max(0.15 * abs(mean), min(3 * max(error, new_error), abs(mean) / 2)):
        return "stable"
    return "near zero" if abs(mean) < error and abs(new_mean - mean) < 3 * error else "unstable"


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def run_benchmark(scan_names):
    counts = defaultdict(Counter)
    failures = []
    for scan_name in scan_names:
        scan = load_scan(scan_name)
        original_maps = compute_maps(scan)
        names = [name for name in original_maps if f"{name}_se" in original_maps and name != "b0"]
        print(f"{scan_name}: {', '.join(names)}", file=sys.stderr, flush=True)
        for perturbation, perturb in PERTURBATIONS.items():
            perturbed_scan = perturb(scan)
            maps = compute_maps(perturbed_scan)
            for name in names:
                before, after = (
                    np.array([measure_region(item, name, region) for region in perturbed_scan.regions])
                    for item in (original_maps, maps)
                )
                outcomes = [
                    classify_change(*pair) for pair in zip(before, after, strict=True) if np.isfinite(pair[0][0])
                ]
                if len(before) > 1 and np.diff(before[:, 0]) * np.diff(after[:, 0]) < 0:
                    outcomes.append("sign flips")
                counts[perturbation].update(outcomes)
                for outcome in sorted(set(outcomes) - {"stable", "withheld"}):
                    means = (" / ".join(f"{100 * mean:.2f}" for mean in item[:, 0]) for item in (before, after))
                    failures.append([scan_name, perturbation, name, outcome, *means, f"{100 * before[0, 1]:.2f}"])
    columns = ("stable", "withheld", "near zero", "unstable", "sign flips")
    rows = [[perturbation, *(counter[column] for column in columns)] for perturbation, counter in counts.items()]
    print_table("Region means of every contrast", ["Perturbation", *columns], rows)
    print_table("The exceptions, in %", ["Scan", "Perturbation", "Map", "Outcome", "before", "after", "SE"], failures)


if __name__ == "__main__":
    run_benchmark(sys.argv[1:] or SCANS)
