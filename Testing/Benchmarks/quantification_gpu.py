"""Check the exchange fit on CUDA against the CPU kernels, and time both. Needs only torch, numba, numpy and scipy.

PYTHONPATH=src python Testing/Benchmarks/quantification_gpu.py [DEVICE [SCALE]]

With `cpu` as DEVICE, the tensor operations of the CUDA path run on the CPU. SCALE multiplies the voxel counts.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import torch

from spinscout.cest.quantification.fitting import fit_voxels
from spinscout.cest.quantification.model import LOG_FRACTION, LOG_RATE, ExchangeModel, FieldMaps, get_pool_column
from spinscout.cest.quantification.solutes import parse_solutes
from spinscout.physics.schedule import Schedule

RAD_S_PER_UT = 267.522
RAD_S_PER_PPM = 7 * RAD_S_PER_UT
MAX_CPU_VOXELS = 4096
COLUMNS = [get_pool_column(0, LOG_RATE), get_pool_column(0, LOG_FRACTION)]


def create_cases():
    """Yield a label, a model and a voxel count."""
    offsets_ppm = np.tile(np.r_[300, np.linspace(-4, 4, 33)], 4)
    b1_ut = np.repeat([0.6, 1.2, 2.4, 4], 34)
    schedule = Schedule.create_continuous(offsets_ppm * RAD_S_PER_PPM, b1_ut * RAD_S_PER_UT, 3)
    model = ExchangeModel(parse_solutes("s:1.9:4"), None, schedule, RAD_S_PER_PPM)
    ones = np.ones(schedule.frame_count)
    history = replace(schedule, recovery_s=2 * ones, residual_fractions=0.5 * ones)
    train = replace(schedule, pulse_s=0.05 * ones, gap_s=0.01 * ones, pulse_counts=np.full(len(ones), 40))
    yield "continuous", model, 128 * 128 * 8
    yield "continuous, MT, short TR", replace(model, schedule=history, lineshape="super-lorentzian"), 128 * 128 * 4
    yield "block pulses", replace(model, schedule=train), 64 * 64
    yield "shaped pulses", replace(model, schedule=replace(train, envelope=np.hanning(50)[1:-1])), 32 * 32


def time_fit(signals, model, device):
    start = time.perf_counter()
    groups = np.zeros(signals.shape[1], int)
    fit = fit_voxels(signals, model, scale_groups=groups, maps=FieldMaps(), device=device)
    return fit, time.perf_counter() - start


def main(device_name="cuda", scale="1"):
    device = torch.device(device_name)
    cpu = torch.device("cpu")
    generator = np.random.default_rng(0)
    print("| Protocol | Voxels | Device s | CPU ms per voxel | Speed-up | Difference (SE) | Error of the rate |")
    for label, model, voxel_count in create_cases():
        voxel_count = max(int(voxel_count * float(scale)), 4)
        truth = model.build_priors(FieldMaps(), 1).means
        truth[0, 1] = np.log(0.1)
        clean = model.predict_signal(torch.tensor(truth)).numpy()
        signals = np.abs(generator.normal(clean, 0.003, (voxel_count, clean.shape[1])))
        sample = signals[: min(MAX_CPU_VOXELS, max(voxel_count // 8, 4))]
        tensor_model = replace(model, use_kernel=False)
        expected, cpu_s = time_fit(sample, model, cpu)
        actual, _ = time_fit(sample, tensor_model, device)  # also initialises the device
        fit, device_s = time_fit(signals, tensor_model, device)
        difference = np.quantile(
            (np.abs(actual.parameters - expected.parameters) / expected.errors.clip(1e-9))[:, COLUMNS], 0.99
        )
        rate_error = np.median(fit.parameters[:, COLUMNS[0]]) - truth[0, COLUMNS[0]]
        cpu_ms = 1000 * cpu_s / len(sample)
        speed_up = cpu_ms * voxel_count / 1000 / device_s
        print(
            f"| {label} | {voxel_count} | {device_s:.2f} | {cpu_ms:.2f} | {speed_up:.1f} |",
            f"{difference:.3f} | {rate_error:+.1%} |",
            flush=True,
        )
        assert difference < 0.25, "the device's estimates differ from the CPU's"
        assert fit.is_converged.mean() > 0.95


if __name__ == "__main__":
    main(*sys.argv[1:])
