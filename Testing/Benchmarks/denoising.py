"""IRIS against its peers: the paper's experiments, lesion contrast, and speed.

Usage: denoising.py [quality] [lesions] [speed] [host]. `quality` runs iris-paper on whole slices on CUDA; without a
GPU, every method in it gets the central 32 x 32 voxels.
"""

import resource
import sys
import time
from collections import Counter
from unittest import mock

import common
import numpy as np
import scipy.io
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity

from spinscout.cest.contrasts import line_fitting, lorentzian
from spinscout.cest.corrections import b0
from spinscout.cest.series import ZSpectra
from spinscout.compute.device import select_device
from spinscout.core.progress import ignore_progress
from spinscout.denoising import low_rank
from spinscout.denoising.iris import implicit, patches
from spinscout.denoising.iris.pipeline import denoise_iris_paper
from spinscout.denoising.methods import denoise_frames
from spinscout.numerics.pca import compute_principal_axes
from spinscout.simulate.cest.scanner import OFFSETS_PPM, simulate_exam

SEED = 100
DEVICE = select_device("auto")
CROP = np.s_[:, :] if DEVICE.type == "cuda" else np.s_[32:64, 32:64]


def denoise_dipy_mppca(frames, noise):
    from dipy.denoise.localpca import mppca

    return mppca(frames, patch_radius=(4, 4, 0), suppress_warning=True)


def denoise_svd_bm3d(frames, noise):
    """Rank 8, and told the true noise level."""
    from bm3d import bm3d

    basis = compute_principal_axes(frames.reshape(-1, frames.shape[3]))[1][:, :8]
    return np.dstack([bm3d(frames[:, :, 0] @ axis, noise) for axis in basis.T])[:, :, None] @ basis.T


def get_denoisers(offsets):
    def make_denoiser(name):
        return lambda frames, noise: denoise_frames(frames, name, None, offsets, DEVICE).frames

    peers = {"DIPY MP-PCA": denoise_dipy_mppca, "SVD + BM3D": denoise_svd_bm3d}
    return {name: make_denoiser(name) for name in ("iris", "iris-paper", "mppca", "mlsvd", "svd")} | peers


def add_noise(clean, noise):
    return np.float32(clean + np.random.default_rng(SEED).normal(0, noise, clean.shape))


def compute_psnr(values, clean, peak=1.0):
    return 10 * np.log10(peak**2 / np.nanmean((values - clean) ** 2))


def compute_ssim(values, clean):
    return structural_similarity(np.float64(values[:, :, 0]), np.float64(clean[:, :, 0]), data_range=1, channel_axis=2)


def load_mouse():
    file = scipy.io.loadmat(common.get_data_directory() / "matlab/mouse-brain.mat", squeeze_me=True)
    scale = file["zImg"].max()
    return (
        file["zImg"][:, :, None] / scale,
        file["offs"],
        file["m0Img"][..., None] / scale,
        file["brainMask"][..., None] > 0,
    )


def make_shape_phantom(offsets):
    """The paper's phantom, with values of our own. Square: water and MT; circle: and rNOE; octagon: and APT."""
    rng = np.random.default_rng(SEED)
    (x, y) = np.mgrid[-48:48, -48:48] + 0.5
    square = np.maximum(abs(x), abs(y)) < 42
    circle = np.hypot(x, y) < 32
    octagon = (np.maximum(abs(x), abs(y)) < 18) & (abs(x) + abs(y) < 25.5)

    def draw_variation(value):
        field = ndimage.gaussian_filter(rng.normal(size=x.shape), 5)
        return value * (1 + 0.05 * field / field.std())

    lines = [(0.75, 1.8, 0, square), (0.12, 30, -2, square), (0.08, 3.5, -3.5, circle), (0.05, 1.5, 3.5, octagon)]
    columns = [
        square,
        *(item for a, w, c, where in lines for item in (draw_variation(a) * where, draw_variation(w), c + 0 * x)),
    ]
    return line_fitting.compute_model_spectra(np.stack(columns, -1).reshape(-1, 13), offsets).reshape(96, 96, 1, -1)


def fit_pool_maps(frames, s0, brain, offsets):
    spectra = ZSpectra(np.float32(frames[brain] / s0[brain, None]), offsets)
    line = b0.fit_water_line(spectra)
    spectra = b0.correct_b0(spectra, np.nan_to_num(line[:, 3]), line)
    fit = lorentzian.fit_pools_independently(spectra, lorentzian.get_standard_pools(4))
    return [fit.parameters[:, 1 + 3 * pool_index] for pool_index in (2, 3)]  # amide and NOE


def benchmark_quality():
    clean, offsets, s0, brain = load_mouse()
    clean = clean[CROP]
    s0 = s0[CROP]
    brain = brain[CROP]
    shapes = make_shape_phantom(offsets)[CROP]
    levels = (0.01, 0.02, 0.05, 0.1, 0.3)
    rows = []
    others = []
    truth = fit_pool_maps(clean, s0, brain, offsets)
    for name, method in get_denoisers(offsets).items():
        results = {noise: method(add_noise(clean, noise), noise) for noise in levels}
        rows.append(
            [name, *(f"{compute_psnr(item, clean):.2f} / {compute_ssim(item, clean):.3f}" for item in results.values())]
        )
        errors = [
            100 * np.sqrt(np.nanmean((a - b) ** 2))
            for a, b in zip(fit_pool_maps(results[0.05], s0, brain, offsets), truth, strict=True)
        ]
        denoised = method(add_noise(shapes, 0.1), 0.1)
        others.append(
            [
                name,
                compute_psnr(denoised, shapes),
                compute_ssim(denoised, shapes),
                np.log(np.median(((denoised - shapes) ** 2).sum(axis=3))),
                *errors,
            ]
        )
    common.print_table(f"mouse-brain.mat, {clean.shape}: PSNR / SSIM by noise", ["method", *levels], rows)
    header = ["method", "phantom PSNR", "SSIM", "median lnTMSE", "APT RMSE, % of S0", "rNOE RMSE, % of S0"]
    common.print_table("Three-shape phantom at noise 0.1; four-pool maps of the mouse at noise 0.05", header, others)

    mask = np.ones(shapes.shape[:3], bool)
    values = add_noise(shapes, 0.1).reshape(-1, len(offsets))
    sweeps = {
        "truncation": lambda rank: low_rank.denoise_svd(values, rank=rank),
        "iris-paper": lambda rank: denoise_iris_paper(values, mask, device=DEVICE, progress=ignore_progress, rank=rank),
    }
    rows = [
        [name, *(1e4 * np.mean((run(rank)[0] - shapes[mask]) ** 2) for rank in range(1, 6))]
        for name, run in sweeps.items()
    ]
    common.print_table("Phantom MSE x 1e4 by K", ["method", 1, 2, 3, 4, 5], rows)


def generate_lesion_cases(index, power):
    """A rat with and without an acidosis lesion, whole or cut to 2% of the brain, under the same noise."""
    healthy, lesioned = (simulate_exam((SEED, index), stage, noise=0, b0_spread_ppm=0.1) for stage in (None, "2h"))
    chosen = slice(None) if power is None else slice(power, power + 1)
    before, after = (
        np.concatenate([scan.image.data for scan in (item.m0, *item.cest[chosen])], axis=3)
        for item in (healthy, lesioned)
    )
    points = np.argwhere(lesioned.lesion.data)
    brain = healthy.brain.data
    nearest = points[np.argsort(((points - points.mean(axis=0)) ** 2).sum(axis=1))[: round(0.02 * brain.sum())]]
    small = np.zeros_like(brain)
    small[tuple(nearest.T)] = True
    real, imaginary = np.random.default_rng((SEED, index)).normal(0, 0.01 * before[brain, 0].mean(), (2, *before.shape))
    for region in (lesioned.lesion.data, small):
        clean = before, np.where(region[..., None], after, before)
        yield region, healthy.b0_ppm.data[region], clean, [np.hypot(item + real, imaginary) for item in clean]


def compute_contrast(pair, region, water_ppm):
    """The rise of Z at 3.5 ppm from water, over the region and the powers."""
    means = []
    for frames in pair:
        z = (frames[region][:, 1:] / frames[region][:, :1]).reshape(len(water_ppm), -1, len(OFFSETS_PPM)).mean(axis=1)
        means.append(
            np.mean([np.interp(3.5 + water, OFFSETS_PPM, row) for row, water in zip(z, water_ppm, strict=True)])
        )
    return means[1] - means[0]


def benchmark_lesions():
    rows = []
    for label, power in (("three powers", None), ("1 uT alone", 1)):
        offsets = np.r_[500, np.tile(OFFSETS_PPM, 3 if power is None else 1)]
        cases = [list(generate_lesion_cases(index, power)) for index in range(10)]
        for name in ("iris", "mppca", "svd"):
            kept = [
                [
                    compute_contrast([denoise_frames(item, name, None, offsets).frames for item in measured], *where)
                    / compute_contrast(clean, *where)
                    for *where, clean, measured in sizes
                ]
                for sizes in cases
            ]
            rows.append(
                [
                    name,
                    label,
                    *(f"{column.mean():.0%} ({column.min():.0%}-{column.max():.0%})" for column in np.transpose(kept)),
                ]
            )
    common.print_table(
        "Contrast kept at 3.5 ppm: mean (range) of ten rats",
        ["method", "protocol", "whole lesion", "2% of the brain"],
        rows,
    )


def benchmark_speed():
    clean, offsets, *_ = load_mouse()
    frames = add_noise(clean, 0.05)
    cpu = torch.device("cpu")
    times = {
        name: common.measure_seconds(lambda name=name: denoise_frames(frames, name, None, offsets), 3)
        for name in ("iris", "mppca", "mlsvd", "svd")
    }
    times |= {
        "DIPY MP-PCA": common.measure_seconds(lambda: denoise_dipy_mppca(frames, 0.05), 1),
        "SVD + BM3D": common.measure_seconds(lambda: denoise_svd_bm3d(frames, 0.05), 1),
    }
    mask = np.ones(frames.shape[:3], bool)
    short_run_s = common.measure_seconds(
        lambda: denoise_iris_paper(frames[mask], mask, device=cpu, progress=ignore_progress, step_count=30), 1
    )
    times["iris-paper, from 30 of its steps"] = short_run_s * implicit.PAPER_STEP_COUNT / 30
    common.print_table(
        "96 x 96 x 73 on the CPU",
        ["method", "seconds", "over iris"],
        [[name, item, item / times["iris"]] for name, item in times.items()],
    )

    plane = ndimage.zoom(clean, (128 / 96, 128 / 96, 1, 100 / 73), order=1)
    rows = []
    for slices in (1, 5, 20):
        volume = add_noise(np.float32(plane).repeat(slices, axis=2), 0.05)
        start = time.perf_counter()
        rank = denoise_frames(volume).rank
        rows.append(
            [slices, rank, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]
        )
    common.print_table("128 x 128 x slices x 100", ["slices", "rank", "seconds", "peak of the process, MB"], rows)


def benchmark_host():
    """Where IRIS spends its CPU time, and how much of that a GPU would not take over. Run it on one thread."""
    from gpu import series

    frames = series((128, 128, 1))
    cpu_seconds = Counter()

    def patch_with_timer(module, name):
        function = getattr(module, name)

        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            cpu_seconds[name] += time.process_time() - start
            return result

        return mock.patch.object(module, name, call)

    rows = []
    with (
        patch_with_timer(implicit, "fit_grid_network"),
        patch_with_timer(patches, "apply_wiener_filter"),
        patch_with_timer(torch.linalg, "eigh"),
    ):
        for _ in range(5):
            cpu_seconds.clear()
            start = time.process_time()
            denoise_frames(frames)
            rest = time.process_time() - start - cpu_seconds["fit_grid_network"] - cpu_seconds["apply_wiener_filter"]
            filters = cpu_seconds["apply_wiener_filter"] - cpu_seconds["eigh"]
            rows.append(
                [cpu_seconds["fit_grid_network"], filters, cpu_seconds["eigh"], rest, rest + cpu_seconds["eigh"]]
            )
    header = ["network", "Wiener filters", "their eigenvectors", "all else", "on the host with CUDA: the last two"]
    common.print_table("128 x 128 x 135: CPU seconds", header, [np.median(rows, axis=0)])


if __name__ == "__main__":
    parts = {
        "quality": benchmark_quality,
        "lesions": benchmark_lesions,
        "speed": benchmark_speed,
        "host": benchmark_host,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
