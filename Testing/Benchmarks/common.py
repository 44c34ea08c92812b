"""What the benchmarks share. It needs no file-format library, so it also runs on a bare GPU machine."""

import os
import time
from pathlib import Path

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # as the command sets it

import numpy as np
import torch

from spinscout.anomaly.protocol import Sample
from spinscout.cest.corrections.field_map import estimate_wassr_map
from spinscout.cest.corrections.stacking import stack_scans
from spinscout.cest.corrections.water_frequency import correct_water_frequency
from spinscout.cest.mask import dilate_mask
from spinscout.denoising.methods import denoise_frames

VOLUME = (128, 128, 20)


def get_data_directory():
    return Path(os.environ["SPINSCOUT_TEST_DATA"])


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| "
            + " | ".join(f"{cell:.3g}" if isinstance(cell, float | np.floating) else str(cell) for cell in row)
            + " |",
            flush=True,
        )


def measure_seconds(function, repeats=5):
    """The median time of a call, after one that is not timed."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def correct_exam(exam):
    """A simulated exam's spectra in its true brain, by the default pipeline."""
    stack = stack_scans(list(exam.cest), exam.m0)
    brain = exam.brain.data
    region = brain | (dilate_mask(brain) & stack.tissue)
    frames = denoise_frames(stack.image.data, "iris", region, stack.saturation.line_positions_ppm).frames
    return correct_water_frequency(stack, frames, brain, estimate_wassr_map(exam.wassr, brain))


def make_lesion_volume(sample, lesion):
    """A volume that is all tissue, of a rat's voxels drawn at random, with a ball of its lesion's. Also the ball."""
    generator = np.random.default_rng(0)
    (x, y, z) = np.indices(VOLUME).reshape(3, -1)
    ball = np.sqrt((x - 80) ** 2 + (y - 60) ** 2 + 9 * (z - 10) ** 2) < 18
    lesion_rows, healthy_rows = (generator.choice(np.flatnonzero(part), len(ball)) for part in (lesion, ~lesion))
    rows = np.where(ball, lesion_rows, healthy_rows)
    return Sample(sample.values[rows], sample.noise[rows], np.ones(VOLUME, bool), sample.measured[rows]), ball
