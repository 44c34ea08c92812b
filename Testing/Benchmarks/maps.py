"""Accuracy and speed of the corrections and maps, as Markdown tables.

    SPINSCOUT_TEST_DATA=DIR OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python Testing/Benchmarks/maps.py [TABLE...]

Seeds under 100 are for development; the tables use others.
"""

import os
import sys
import time
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import torch
from pymatreader import read_mat
from scipy.ndimage import affine_transform

import spinscout as ss
from spinscout.anatomy.decay import fit_adc
from spinscout.anatomy.registration import register_to_cest
from spinscout.cest.contrasts import lorentzian, pool_fit
from spinscout.cest.corrections import field_map
from spinscout.cest.corrections.motion import estimate_motion
from spinscout.cest.corrections.stacking import stack_scans
from spinscout.cest.corrections.water_frequency import correct_water_frequency
from spinscout.cest.mask import average_bright_frames, segment_brain, segment_tissue
from spinscout.compute.kernels import THREAD_COUNT
from spinscout.core.image import Image, scatter_to_grid
from spinscout.denoising.methods import denoise_frames
from spinscout.io.exam.selection import open_scan_selection
from spinscout.settings import CestSettings
from spinscout.simulate.bloch import saturate
from spinscout.simulate.cest import scanner
from spinscout.simulate.cest.rat import Rat
from spinscout.simulate.cest.tissues import TISSUES

sys.path.insert(0, str(Path(__file__).parents[1]))
from Unit.cest import phantom
from Unit.cest.scipy_fit import compute_scipy_costs

FIRST_SEED = int(os.environ.get("FIRST_SEED", "100"))
SEEDS = range(FIRST_SEED, FIRST_SEED + 12)
SCIPY_VOXEL_STEP = 5
STAGES = (None, "2h", "6h", "24h")


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def compute_rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


def compute_dice(first, second):
    return 0.0 if first is None else 2 * (first & second).sum() / (first.sum() + second.sum())


def get_data_path(name):
    return Path(os.environ["SPINSCOUT_TEST_DATA"]) / name


@cache
def simulate_rats():
    exams = [scanner.simulate_exam(seed, STAGES[seed % 4], noise=0.01) for seed in SEEDS]
    return [(exam, stack_scans(list(exam.cest), exam.m0)) for exam in exams]


def correct_exam(path, denoise="iris", **options):
    return ss.correct_spectra(ss.read_exam(path, **options), denoise=denoise, device="cpu")


def benchmark_b0():
    offsets = np.linspace(-0.02, 0.02, 801)
    dip = saturate(TISSUES["grey"].build_spin_system(), offsets, scanner.WASSR_UT, scanner.WASSR_S, scanner.FIELD_T)
    line_ppm = offsets[dip.argmin()]
    errors = {"WASSR": [], "water line at 0.7 uT, after IRIS": [], "the same without denoising": []}
    for exam, stack in simulate_rats():
        brain = exam.brain.data
        frames = stack.image.data
        denoised = denoise_frames(
            frames, "iris", brain, stack.saturation.line_positions_ppm, torch.device("cpu"), 0
        ).frames
        sources = (frames, field_map.estimate_wassr_map(exam.wassr, brain)), (denoised, None), (frames, None)
        for estimates, (values, field) in zip(errors.values(), sources, strict=True):
            estimates.append(correct_water_frequency(stack, values, brain, field).water_ppm - exam.b0_ppm.data[brain])
    rows = []
    for source, rat_errors in errors.items():
        all_errors = np.concatenate(rat_errors)
        metrics = (
            compute_rms(all_errors),
            max(map(compute_rms, rat_errors)),
            np.nanmean(all_errors),
            np.nanstd(all_errors),
            compute_rms(all_errors - line_ppm),
        )
        rows.append([source, *(f"{value:.4f}" for value in metrics), f"{np.isnan(all_errors).mean():.1%}"])
    header = ["Source", "RMS", "worst rat", "mean", "SD", f"RMS from grey matter's dip ({line_ppm:+.4f})", "failed"]
    print_table(
        f"B0 error in ppm against the applied field, in the brains of {len(SEEDS)} simulated rats", header, rows
    )


def benchmark_registration():
    rows = []
    header_errors = {"none": (0, 0), "1 mm in plane": (1, 0), "3 degrees": (0, 3), "both": (1, 3)}
    for name, (mm, degrees) in header_errors.items():
        errors = {"T2W": [], "DWI": []}
        for index, (exam, stack) in enumerate(simulate_rats()):
            pose = phantom.make_rigid_matrix((mm * np.cos(index), mm * np.sin(index), 0), degrees * (-1) ** index)
            fixed = stack.image.with_data(average_bright_frames(stack.image.data))
            points = fixed.to_ras(np.argwhere(stack.tissue))
            for estimates, image in zip(errors.values(), (exam.t2w, exam.dwi), strict=True):
                result = register_to_cest(Image(image.frames[..., 0], pose @ image.affine), fixed, stack.tissue)
                residuals_mm = np.linalg.norm(
                    phantom.apply_inverse_pose(points, result.correction @ pose) - points, axis=1
                )
                estimates.append(residuals_mm.max() / fixed.spacing_mm.min())
        rows.append([name, *(f"{np.median(item):.2f} / {max(item):.2f}" for item in errors.values())])
    title = "Registration: the largest error in the head, in CEST voxels (median / worst rat)"
    print_table(title, ["Error in the header", "T2W", "DWI"], rows)


def benchmark_motion():
    """Recover a sudden movement halfway through a scan, simulated by resampling the later frames."""
    scans = {"simulated rats": [exam.cest[0].image for exam, _ in simulate_rats()]}
    if os.environ.get("SPINSCOUT_TEST_DATA"):
        for name in ("matlab/mouse-brain.mat", "matlab/mouse-epi-3t.mat", "bruker/pv6-mouse-cest"):
            scans[Path(name).name] = [open_scan_selection([get_data_path(name)], CestSettings()).grid.load()]
    rows = []
    for name, images in scans.items():
        false_positive_count = 0
        errors = []
        for image in images:
            frames = image.data.copy()
            tissue = segment_tissue(image.data)
            half = image.data.shape[3] // 2
            false_positive_count += np.count_nonzero(
                estimate_motion(frames, tissue, image.spacing_mm).displacement_voxels
            )
            spacing = np.diag([*image.spacing_mm, 1])
            points = np.argwhere(tissue)
            pose = np.linalg.inv(spacing) @ phantom.make_rigid_matrix(degrees=3) @ spacing
            pose[:3, 3] = points.mean(axis=0) - pose[:3, :3] @ points.mean(axis=0) + [1.5, -0.7, 0]
            for frame in range(half, frames.shape[3]):
                frames[..., frame] = affine_transform(frames[..., frame], np.linalg.inv(pose), mode="nearest")
            estimates = estimate_motion(frames, segment_tissue(frames), image.spacing_mm).matrices
            for frame, matrix in enumerate(estimates @ np.linalg.inv(estimates[0])):
                residuals = phantom.apply_inverse_pose(points, matrix) - phantom.apply_inverse_pose(
                    points, pose if frame >= half else np.eye(4)
                )
                errors.append(compute_rms(np.linalg.norm(residuals, axis=1)))
        rows.append(
            [name, false_positive_count, f"{np.median(errors):.2f}", f"{np.mean(np.array(errors) <= 0.25):.0%}"]
        )
    header = ["Data", "frames resampled without motion", "median error, voxels", "frames within 0.25"]
    print_table("Motion: a step of 1.7 voxels and 3 degrees halfway through the scan", header, rows)


def benchmark_adc():
    errors = {}
    for seed, (exam, _) in zip(SEEDS, simulate_rats(), strict=True):
        rat = Rat(np.random.default_rng(seed), exam.stage)
        composition, _ = scanner.sample_composition(rat, exam.dwi, (2, 2, 1))
        estimates = fit_adc(exam.dwi.data, scanner.B_VALUES)
        for name in ("grey", "white", "muscle"):
            pure = composition.fractions[name] > 0.999
            errors.setdefault(name, []).append(estimates[pure] / rat.tissues[name].adc_mm2_s - 1)
    rows = [
        [
            name,
            f"{max(abs(np.nanmean(item)) for item in rat_errors):.1%}",
            f"{compute_rms(np.concatenate(rat_errors)):.1%}",
        ]
        for name, rat_errors in errors.items()
    ]
    print_table("ADC error in voxels of one tissue", ["Tissue", "of the mean, worst rat", "RMS per voxel"], rows)


def benchmark_fit():
    corrected = correct_exam(get_data_path("matlab/mouse-brain.mat"))
    (spectra,) = corrected.corrected.powers
    (measured,) = corrected.measured.powers
    noise_sd = corrected.b0_correction.errors.noise_sd[:, 0]
    sample = measured.with_values(measured.values[::SCIPY_VOXEL_STEP])
    rows = []
    for count in (4, 5):
        pools = lorentzian.get_standard_pools(count)
        pool_fit.fit_pools(spectra, measured, pools, noise_sd)  # loads the kernels
        times = [time.process_time()]
        pool_fit.fit_pools(measured, measured, pools, noise_sd)
        times.append(time.process_time())
        pool_fit.fit_pools(spectra, measured, pools, noise_sd)
        times.append(time.process_time())
        # scipy cannot fix a parameter, so the default's counterpart is the five mapped lines without priors.
        bounds = lorentzian.build_parameter_bounds(pools[:count])
        scipy_costs = compute_scipy_costs(sample.values, sample.offsets_ppm, *bounds)
        times.append(time.process_time())
        once_us, twice_us, scipy_us = 1e6 * np.diff(times) / [len(noise_sd), len(noise_sd), len(sample.values)]
        cost_ratios = lorentzian.fit_pools_independently(sample, pools[:count]).cost / scipy_costs
        speeds = once_us, scipy_us, scipy_us / once_us, twice_us
        rows.append([count, *(f"{value:,.0f}" for value in speeds), f"{np.mean(cost_ratios <= 1.01):.1%}"])
    header = ["Pools", "us a voxel", "scipy", "ratio", "us with and without denoising", "plain cost within 1% or lower"]
    print_table(f"Lorentzian fits of mouse-brain.mat: CPU time, {THREAD_COUNT} thread(s)", header, rows)


def benchmark_brain():
    path = get_data_path("matlab/mouse-brain.mat")
    truth = read_mat(path)["brainMask"][..., None] > 0
    spectra = correct_exam(path, mask="none", denoise="none")
    scores = [
        compute_dice(
            segment_brain(average_bright_frames(stack.image.data), stack.tissue, stack.image.spacing_mm),
            exam.brain.data,
        )
        for exam, stack in simulate_rats()
    ]
    rows = [
        ["mouse-brain.mat, against its authors' mask", f"{compute_dice(spectra.mask, truth):.3f}"],
        ["simulated rats, median / worst", f"{np.median(scores):.3f} / {min(scores):.3f}"],
    ]
    print_table("Brain mask", ["Data", "Dice"], rows)


def benchmark_human():
    path = get_data_path("matlab/human-7t.mat")
    rows = []
    reference = read_mat(path)["dB0_stack_ext"][..., None]
    for method in ("none", "iris"):
        variables = "series=Mz_stack", "m0=M0_stack", "offsets=P.SEQ.w"
        spectra = correct_exam(path, variable=variables, offset_unit="ppm", denoise=method)
        pairs = np.array([spectra.b0_correction.water_ppm, reference[spectra.mask]])
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        difference = pairs[0] - pairs[1]
        metrics = (
            np.median(difference),
            np.median(np.abs(difference)),
            compute_rms(difference),
            np.corrcoef(pairs)[0, 1],
        )
        rows.append([method, f"{len(difference)} of {spectra.mask.sum()}", *(f"{item:.3f}" for item in metrics)])
    header = ["Denoising", "voxels", "median difference", "median absolute", "RMS", "correlation"]
    print_table("human-7t.mat: B0 from the spectrum against the authors' map, in ppm", header, rows)


def benchmark_stroke():
    directory = get_data_path("stroke-rat")
    rows = []
    sides = [np.asarray(nibabel.load(directory / f"{name}.nii.gz").dataobj) > 0 for name in ("lesion", "contralateral")]
    names = ("amide", "plof_amide", "apt", "guanidinium", "plof_guanidinium")
    for exam in ("stroke-1", "stroke-2", "stroke-3"):
        spectra = correct_exam(directory / exam)
        maps = ss.fit_maps(spectra)
        columns = [*(maps[name] for name in names), ss.fit_maps(spectra, pools=4)["amide"]]
        volumes = [scatter_to_grid(column.region_values[:, 0], spectra.mask) for column in columns]
        rows.append([exam, *(" / ".join(f"{100 * np.nanmean(item[side]):.2f}" for side in sides) for item in volumes)])
    header = ["Exam", *(f"`{name}`" for name in names), "`amide` with `--pools 4`"]
    print_table("stroke-rat: lesion / contralateral, in % of S0", header, rows)


if __name__ == "__main__":
    simulated = (benchmark_b0, benchmark_registration, benchmark_motion, benchmark_adc)
    real = (benchmark_fit, benchmark_brain, benchmark_human, benchmark_stroke)
    if not os.environ.get("SPINSCOUT_TEST_DATA"):
        print("SPINSCOUT_TEST_DATA is not set, so the tables of real scans are skipped.")
        real = ()
    for benchmark in (*simulated, *real):
        if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
