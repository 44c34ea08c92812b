"""CUDA: results are checked against the CPU, then timed. It needs no data, and of the peers only mamba-ssm.

    python Testing/Benchmarks/gpu.py [scan] [networks] [memory] [iris] [jobs]

It is not called cuda.py, which would hide the `cuda` package that torch imports.
"""

import copy
import dataclasses
import functools
import sys
import time

import common
import networks
import numpy as np
import torch

from spinscout.anomaly.mamba import backends
from spinscout.anomaly.mamba.autoencoder import AutoEncoder
from spinscout.anomaly.mamba.backends import use_backend
from spinscout.anomaly.metrics import compute_detection_metrics
from spinscout.anomaly.protocol import Protocol
from spinscout.anomaly.training import train_detector
from spinscout.compute.device import apply_in_chunks_to_numpy, select_device
from spinscout.denoising.methods import denoise_frames
from spinscout.simulate.cest.scanner import simulate_exam

CUDA, CPU = torch.device("cuda"), networks.CPU
VOXELS = 16384  # in a timed chunk


@functools.cache
def working():
    problems = {name: backends.probe_backend(name, CUDA) for name in backends.list_candidate_backends(CUDA)}
    print("\n".join(f"{name}: {problem or 'works'}" for name, problem in problems.items()))
    return [backends.LOADERS[name]() for name, problem in problems.items() if not problem]


def stock_networks(case, architecture):
    """The same weights in `mamba_ssm.Mamba` blocks, on each of its two paths."""
    from mamba_ssm.modules import mamba_simple

    def built(taps):
        network = AutoEncoder(
            architecture, *case.batch.shape[1:], lambda own: mamba_simple.Mamba(own.width, own.state_count, taps)
        )
        weights = case.network.state_dict()
        for name in (name for name in weights if "conv1d.weight" in name):
            weights[name] = torch.nn.functional.pad(weights[name], (taps - architecture.kernel_size, 0))
        network.load_state_dict(weights)
        return network

    if fast := mamba_simple.causal_conv1d_fn:  # which refuses a single tap, so a second is added, of zero
        yield "stock Mamba with causal-conv1d", built(max(architecture.kernel_size, 2))
    mamba_simple.causal_conv1d_fn = None
    yield "stock Mamba", built(architecture.kernel_size)
    mamba_simple.causal_conv1d_fn = fast


def timed_network(name, network, case):
    network, batch = network.to(CUDA), case.batch.to(CUDA)
    error, many = case.error(network, name), torch.randn(VOXELS, *batch.shape[1:], device=CUDA)
    with torch.no_grad():
        eager, graph = common.measure_seconds(lambda: network(many)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            network(many)
    inference, trainer = (eager, common.measure_seconds(graph.replay)), networks.trainer_of(network)
    steps = [
        common.measure_seconds(lambda step=step: [step(batch) for _ in range(5)]) / 5
        for step in (trainer._update, functools.partial(trainer.step, 1e-3))
    ]
    return [name, error, *(1000 * one for one in steps), *(1e6 * one / VOXELS for one in inference)]


def time_networks():
    default, length = networks.PRESETS["default"]
    presets = networks.PRESETS | {"default with 4 taps": (dataclasses.replace(default, kernel_size=4), length)}
    for preset, (architecture, length) in presets.items():
        case, rows = networks.Case(architecture, length), []
        for way in working():
            with use_backend(way):
                rows.append(timed_network(way.name, copy.deepcopy(case.network), case))
        if any(way.name == "mamba-ssm" for way in working()):
            rows += [timed_network(name, network, case) for name, network in stock_networks(case, architecture)]
        times = ["step, eager", "step, graph", "inference, eager", "inference, graph"]
        header = ["way", "error", *times, *(f"{name}, ratio" for name in times)]
        common.print_table(f"{preset}: ms a step, us a voxel", header, networks.with_ratios(rows, 4))


def check_memory():
    """With 256 MB of the card, a whole chunk does not fit on any back end."""
    network, rows = AutoEncoder(*networks.PRESETS["paper"], 3), []
    spectra = torch.randn(8192, networks.PRESETS["paper"][1], 3).numpy()
    expected = torch.from_numpy(apply_in_chunks_to_numpy(lambda chunk: network(chunk)[0], spectra, CPU))
    network.to(CUDA)
    for way in working():
        torch.cuda.empty_cache()
        failures, whole = torch.cuda.memory_stats()["num_ooms"], torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**28) / whole)
        with use_backend(way):
            found = torch.from_numpy(apply_in_chunks_to_numpy(lambda chunk: network(chunk)[0], spectra, CUDA))
        torch.cuda.set_per_process_memory_fraction(1.0)
        failures = torch.cuda.memory_stats()["num_ooms"] - failures
        assert failures, way.name
        rows.append([way.name, failures, networks.checked([found], [expected], way.name)])
    common.print_table("Inference in 256 MB", ["back end", "times out of memory", "error"], rows)


def series(shape=None):
    """A simulated rat's frames. With a shape, its slice is enlarged to that and given fresh noise."""
    exam = simulate_exam((7, 7), "2h")
    frames = np.concatenate([scan.image.data for scan in exam.cest], axis=3)
    if shape is None:
        return frames
    clean = denoise_frames(frames, "svd")
    large = clean.frames[np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, frames.shape, strict=False)))]
    return np.abs(large + clean.noise_removed * np.random.default_rng(0).standard_normal(large.shape, np.float32))


def time_iris():
    rows = []
    for frames in series(), series((128, 128, 1)), series((128, 128, 5)):
        on_cpu = denoise_frames(frames)
        error = (
            np.sqrt(np.mean((denoise_frames(frames, device=CUDA).frames - on_cpu.frames) ** 2)) / on_cpu.noise_removed
        )
        assert error < 0.1, error
        seconds = common.measure_seconds(lambda frames=frames: denoise_frames(frames, device=CUDA), 2) / frames.shape[2]
        rows.append([" x ".join(map(str, frames.shape)), on_cpu.rank, error, seconds])
    common.print_table("Default IRIS", ["series", "rank", "noise SDs from the CPU's", "seconds a slice"], rows)


def time_jobs():
    exams = [simulate_exam((7, index), stage) for index, stage in enumerate([None] * 7 + ["2h"])]
    spectra = [common.correct_exam(exam) for exam in exams]
    protocol = Protocol.of(spectra[0].spectra)
    *healthy, stroke = (protocol.sample(one.spectra, one.measured) for one in spectra)
    lesion = exams[-1].lesion.data[stroke.mask]
    (volume, ball), rows = common.make_lesion_volume(stroke, lesion), []
    for way in working()[0], backends.TORCH:
        start = time.perf_counter()
        with use_backend(way):
            trained = train_detector(healthy, protocol, device=CUDA)
        training, on_cpu = time.perf_counter() - start, trained.detect(stroke, CPU).score
        white = trained.members[0].space.whiten(volume.values - trained.members[0].space.centre)
        with use_backend(way):
            score = trained.detect(stroke, CUDA).score
            one_slice = common.measure_seconds(lambda trained=trained: trained.detect(stroke, CUDA), 3)
            detectors = [member.detector for member in trained.members]
            each = common.measure_seconds(
                lambda all=detectors, white=white: [apply_in_chunks_to_numpy(one, white, CUDA) for one in all], 3
            )
        error, auc = np.abs(score - on_cpu).max(), compute_detection_metrics(score, lesion)["auc"]
        assert error < 0.01, error
        rows.append([way.name, error, auc, training, one_slice, each])
    header = ["back end", "score's error", "AUC", "training on seven rats", "a slice", "a volume through all networks"]
    common.print_table("Jobs, in seconds", header, rows)
    assert compute_detection_metrics(trained.detect(volume, CUDA).score, ball)["dice"] > 0.8
    whole = common.measure_seconds(lambda: trained.detect(volume, CUDA), 3)
    print(f"\nModel.detect on {' x '.join(map(str, common.VOLUME))} voxels, with both searches: {whole:.1f} s")


PARTS = {
    "scan": lambda: networks.time_scans(CUDA, working()),
    "networks": time_networks,
    "memory": check_memory,
    "iris": time_iris,
    "jobs": time_jobs,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    print(backends.describe_backend(select_device("cuda")))
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
