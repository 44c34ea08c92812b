"""The selective scan and the Mamba auto-encoder on the CPU: checked against float64, then timed beside the peers."""

import contextlib
import copy

import common
import torch

from spinscout.anomaly.mamba import backends, paper
from spinscout.anomaly.mamba.autoencoder import AutoEncoder
from spinscout.anomaly.mamba.backends import REFERENCE, Backend, use_backend
from spinscout.anomaly.region_search.detectors import BATCH, DEFAULT_ARCHITECTURE
from spinscout.compute.device import limit_torch_threads
from spinscout.compute.optimiser import Trainer

CPU = torch.device("cpu")
PRESETS = {"default": (DEFAULT_ARCHITECTURE, 43), "paper": (paper.ARCHITECTURE, paper.SEQUENCE_LENGTH)}


def mambapy_scan(u, delta, a, b, c):
    from mambapy.pscan import pscan

    return (pscan(torch.exp(delta[..., None] * a), (delta * u)[..., None] * b[:, :, None]) @ c[..., None])[..., 0]


def checked(found, expected, name):
    """The largest relative error among some tensors."""
    pairs = zip(found, expected, strict=True)
    errors = torch.stack([(one.detach().cpu() - exact.detach()).norm() / exact.detach().norm() for one, exact in pairs])
    assert errors.max() < 1e-3, (name, errors)
    return float(errors.max())


def with_gradients(output, inputs):
    return output, *torch.autograd.grad(output.square().sum(), inputs)


def with_ratios(rows, times):
    """Rows that end in some times, each followed by its ratio to the first row's."""
    return [[*row, *(time / first for time, first in zip(row[-times:], rows[0][-times:], strict=True))] for row in rows]


def time_scans(device, ways):
    shapes = (64, 201, 64), (64, 201, 64), (64, 16), (64, 201, 16), (64, 201, 16)
    exact = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    exact[1], exact[2] = 0.2 * exact[1].abs(), -4 * exact[2].abs()
    expected = with_gradients(REFERENCE.scan(*(one.requires_grad_() for one in exact)), exact)
    inputs, rows = [one.detach().float().to(device).requires_grad_() for one in exact], []
    for way in ways:
        error = checked(with_gradients(way.scan(*inputs), inputs), expected, way.name)
        with torch.no_grad():
            forward = common.measure_seconds(lambda way=way: way.scan(*inputs))
        both = common.measure_seconds(lambda way=way: with_gradients(way.scan(*inputs), inputs))
        rows.append([way.name, error, 1000 * forward, 1000 * both])
    header = ["scan", "error", "forward, ms", "with backward, ms", "forward, ratio", "with backward, ratio"]
    common.print_table(f"Scan of 64 x 201 x 64 x 16 on {device}", header, with_ratios(rows, 2))


class Case:
    """One network's weights, a batch, and its results in float64 on the CPU."""

    def __init__(self, architecture, length):
        self.network, self.batch = AutoEncoder(architecture, length, 3), torch.randn(BATCH, length, 3)
        with use_backend(REFERENCE):
            self._expected = self._results(copy.deepcopy(self.network).double(), self.batch.double())

    @staticmethod
    def _results(network, batch):
        # Not the taps, of which a peer may have more.
        weights = [value for name, value in sorted(network.named_parameters()) if "conv1d.weight" not in name]
        rebuilt, *gradients = with_gradients(network(batch)[0], weights)
        return rebuilt, torch.cat([one.flatten() for one in gradients])

    def error(self, network, name):
        return checked(
            self._results(network, self.batch.to(network.output_projection.weight.device)), self._expected, name
        )


def trainer_of(network):
    return Trainer(network.parameters(), lambda batch: (network(batch)[0] - batch).square().mean())


def time_networks(preset, ways):
    case, rows = Case(*PRESETS[preset]), []
    many = torch.randn(512, *case.batch.shape[1:])
    for way in ways:
        network = copy.deepcopy(case.network)
        # A fused block spreads itself over the cores; the peers need torch's threads for that.
        with use_backend(way), limit_torch_threads() if way.block else contextlib.nullcontext():
            error, trainer = case.error(network, way.name), trainer_of(network)
            with torch.no_grad():  # each way gets the size of chunk that suits it
                inference = min(
                    common.measure_seconds(lambda network=network, size=size: network(many[:size]), 3) / size
                    for size in (64, 256, 512)
                )
            step = common.measure_seconds(lambda trainer=trainer: trainer.step(1e-3, case.batch), 15)
        rows.append([way.name, error, 1000 * step, 1e6 * inference])
    header = ["back end", "error", "training step, ms", "inference, us a voxel", "step, ratio", "inference, ratio"]
    common.print_table(f"Network, {preset} preset", header, with_ratios(rows, 2))


if __name__ == "__main__":
    torch.manual_seed(0)
    print(backends.describe_backend(CPU), "with", torch.get_num_threads(), "threads")
    compared = [backends.choose_backend(CPU), REFERENCE, Backend("mambapy", mambapy_scan)]
    time_scans(CPU, compared)
    for one in PRESETS:
        time_networks(one, compared)
