"""One contract for every back end: the scan, and the block around it, agree with float64 forward and backward."""

import copy
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spinscout.anomaly.mamba.backends import LOADERS, REFERENCE, use_backend
from spinscout.anomaly.mamba.block import Architecture, ResidualBlock, create_mamba_mixer
from spinscout.anomaly.mamba.kernels import scan_torch
from spinscout.compute import kernels
from spinscout.compute.device import seed_torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PAIRS = [("triton", "cpu")] if INTERPRETED else [("numba", "cpu"), ("torch", "cpu")]
if torch.cuda.is_available() and not INTERPRETED:
    PAIRS += [(name, "cuda") for name in ("triton", "mamba-ssm", "torch") if find_spec(name.replace("-", "_"))]
every_backend = pytest.mark.parametrize(("name", "device"), PAIRS)
MOST_SEQUENCES = 3 if INTERPRETED else 70


def with_gradients(output, inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return output, *torch.autograd.grad((output * weights).sum(), inputs, materialize_grads=True)


def assert_agree(found, expected):
    for value, reference in zip(found, expected, strict=True):
        assert (value.cpu() - reference).norm() <= 1e-4 * reference.norm() + 1e-6


def block_and_sequences(architecture, count, length, spread=0.3):
    with seed_torch(length):
        block = ResidualBlock(architecture, create_mamba_mixer)
        for parameter in block.parameters():
            parameter.data += spread * torch.randn_like(parameter)
        return block, torch.randn(count, architecture.width, length).mT


def block_results(block, sequences):
    sequences = sequences.detach().requires_grad_()
    return with_gradients(block(sequences), [sequences, *block.parameters()])


@every_backend
@settings(max_examples=5 if INTERPRETED else 20)
@given(
    sizes=st.tuples(st.integers(1, MOST_SEQUENCES), st.integers(1, 80), st.integers(1, 40), st.integers(1, 9)),
    step=st.sampled_from([0.01, 1, 50]),
)
def test_the_scan_matches_the_float64_recurrence(name, device, sizes, step):
    batch, length, channels, states = sizes
    generator = torch.Generator().manual_seed(sum(sizes))
    shapes = [(batch, length, channels)] * 2 + [(channels, states)] + [(batch, length, states)] * 2
    u, delta, a, b, c = (torch.randn(shape, generator=generator).double() for shape in shapes)
    exact = [one.requires_grad_() for one in (u, step * delta.abs(), -a.abs(), b, c)]
    inputs = [one.detach().float().to(device).requires_grad_() for one in exact]
    with use_backend(LOADERS[name]()):
        assert_agree(
            with_gradients(LOADERS[name]().scan(*inputs), inputs),
            with_gradients(scan_torch.scan_reference(*exact), exact),
        )


@every_backend
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")  # the interpreter's sigmoid: 1 / inf is rightly 0
@pytest.mark.parametrize(
    ("architecture", "count", "length", "spread"),
    [
        (Architecture(16, 8, 1), MOST_SEQUENCES, 43, 0.3),
        (Architecture(16, 8, 1), 2, 9, 0),  # as initialised, when the steps are tiny
        (Architecture(16, 8, 1), 2, 9, 1),  # with gates shut and open, and steps that forget everything
        (Architecture(16, 16, 1), 2, 70, 0.1),  # long enough for Triton to cut it into stretches
        (Architecture(16, 16, 4), 5, 2, 0.3),  # shorter than its convolution
        (Architecture(32, 5, 4), 7, 11, 0.3),
        (Architecture(24, 3, 2), 1, 1, 0.3),  # too odd a width to fuse
    ],
)
def test_the_block_matches_its_layers_in_float64(name, device, architecture, count, length, spread):
    block, sequences = block_and_sequences(architecture, count, length, spread)
    with use_backend(REFERENCE):
        expected = block_results(copy.deepcopy(block).double(), sequences.double())
    with use_backend(LOADERS[name]()):
        assert_agree(block_results(block.to(device), sequences.to(device)), expected)
        with torch.no_grad():
            assert_agree([block(sequences.to(device))], expected[:1])


@every_backend
def test_a_nan_spoils_the_rest_of_its_own_sequence_and_no_other(name, device):
    block, sequences = block_and_sequences(Architecture(kernel_size=4), 3, 6)
    sequences[1, 4, 0] = torch.nan
    with use_backend(LOADERS[name]()), torch.no_grad():
        result = block.to(device)(sequences.to(device))
    assert result[1, 4:].isnan().all()
    assert result[[0, 2]].isfinite().all()


@every_backend
def test_an_impulse_decays_at_the_state_rate_and_never_acts_backwards(name, device):
    u, ones = torch.zeros(1, 6, 1, device=device), torch.ones(1, 6, 1, device=device)
    u[0, 2] = 1
    y = LOADERS[name]().scan(u, 0.5 * ones, -2 * ones[0, :1], ones, ones)
    torch.testing.assert_close(y.flatten().cpu(), torch.cat([torch.zeros(2), 0.5 * torch.exp(-torch.arange(4.0))]))


def test_the_cpu_block_gives_the_same_bytes_on_any_number_of_threads(monkeypatch):
    block, sequences = block_and_sequences(Architecture(), 70, 43)
    results = []
    for threads in 1, 2, 5:
        monkeypatch.setattr(kernels, "THREAD_COUNT", threads)
        results.append(torch.cat([one.flatten() for one in block_results(block, sequences)]))
    assert all(torch.equal(one, results[0]) for one in results)


@pytest.mark.skipif(INTERPRETED or not find_spec("triton"), reason="no Triton, or its interpreter is already on")
def test_the_kernels_for_cuda_pass_under_their_interpreter():
    """In a process of its own: Triton reads the switch when it is imported, and its LLVM clashes with VTK's."""
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "triton", "-p", "no:cacheprovider"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
