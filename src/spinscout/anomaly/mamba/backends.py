"""The implementations of the selective scan, and the choice among them for each device."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from spinscout.anomaly.mamba.kernels.scan_torch import (
    NORM_EPSILON,
    BlockWeights,
    mix_sequence,
    scan_reference,
    scan_with_torch,
)
from spinscout.compute.device import CPU, get_device_name

# The probe's input, then its `BlockWeights`: width 16, 8 states, and long enough for Triton to split it into chunks.
_PROBE_SHAPES = ((2, 70, 16), (16,), (64, 16), (32, 1, 1), (32,), (17, 32), (32, 1), (32,), (32, 8), (32,), (16, 32))
_PROBE_SD = 0.5
_PROBE_TOLERANCE = 0.01  # relative error against the reference implementation


@dataclass(frozen=True)
class Backend:
    """An implementation of the selective scan and, optionally, of a fused residual block."""

    name: str
    scan: Callable[..., Tensor]
    block: Callable[[Tensor, BlockWeights], Tensor] | None = None


TORCH = Backend("torch", scan_with_torch)
REFERENCE = Backend("plain torch loop", scan_reference)


def _load_numba() -> Backend:
    from spinscout.anomaly.mamba.kernels.block_numba import apply_block_with_numba
    from spinscout.anomaly.mamba.kernels.scan_numba import scan_with_numba

    return Backend("numba", scan_with_numba, apply_block_with_numba)


def _load_triton() -> Backend:
    from spinscout.anomaly.mamba.kernels.block_triton import apply_block_with_triton
    from spinscout.anomaly.mamba.kernels.scan_triton import scan_with_triton

    return Backend("triton", scan_with_triton, apply_block_with_triton)


def _load_mamba_ssm() -> Backend:
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    return Backend("mamba-ssm", lambda u, delta, a, b, c: selective_scan_fn(u.mT, delta.mT, a, b.mT, c.mT).mT)


LOADERS = {"numba": _load_numba, "triton": _load_triton, "mamba-ssm": _load_mamba_ssm, "torch": lambda: TORCH}
_CANDIDATES_BY_DEVICE_TYPE = {"cpu": ("numba", "torch"), "cuda": ("triton", "mamba-ssm", "torch")}
_backend_override: ContextVar[Backend | None] = ContextVar("backend", default=None)


def list_candidate_backends(device: torch.device) -> tuple[str, ...]:
    """Return the names of the back ends that support `device`, fastest first."""
    return _CANDIDATES_BY_DEVICE_TYPE.get(device.type, ("torch",))


def probe_backend(name: str, device: torch.device) -> str | None:
    """Compare a small block's outputs and gradients with the CPU reference. Returns the failure's cause, or None."""
    try:
        actual = _compute_probe_results(LOADERS[name](), device)
    except torch.OutOfMemoryError:
        raise  # not a fault of the back end
    except Exception as error:  # a missing package, compiler or header and an unsupported GPU raise different types
        return traceback.format_exception_only(error)[0].splitlines()[0]
    pairs = zip(actual, _compute_probe_results(REFERENCE, CPU), strict=True)
    is_accurate = all((value - expected).norm() < _PROBE_TOLERANCE * expected.norm() for value, expected in pairs)
    return None if is_accurate else "its results differ from the CPU's"


def _compute_probe_results(backend: Backend, device: torch.device) -> list[Tensor]:
    def compute_update(sequence: Tensor, *parameters: Tensor) -> Tensor:
        weights = BlockWeights(*parameters)
        if backend.block:
            return backend.block(sequence, weights) - sequence
        normalised = functional.rms_norm(sequence, weights.norm.shape, weights.norm, NORM_EPSILON)
        return mix_sequence(normalised, weights, backend.scan)

    generator = torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [_PROBE_SD * torch.randn(shape, generator=generator) for shape in _PROBE_SHAPES]
        inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
        training_output = compute_update(*inputs)
        gradients = torch.autograd.grad(training_output.square().sum(), inputs)
        with torch.no_grad():  # inference uses separate kernels
            inference_output = compute_update(*inputs)
    return [tensor.detach().cpu() for tensor in (training_output, inference_output, *gradients)]


@cache
def choose_backend(device: torch.device) -> Backend:
    """Return the fastest back end that passes its probe. numba and torch are required packages and are not probed."""
    candidates = list_candidate_backends(device)
    working_names = (name for name in candidates if name in ("numba", "torch") or not probe_backend(name, device))
    return LOADERS[next(working_names)]()


def get_backend(tensor: Tensor) -> Backend:
    """Return the back end for the device and dtype of `tensor`, unless `use_backend` overrides it."""
    return _backend_override.get() or (choose_backend(tensor.device) if tensor.dtype == torch.float32 else TORCH)


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Override the automatic choice with `backend` inside the context."""
    token = _backend_override.set(backend)
    try:
        yield
    finally:
        _backend_override.reset(token)


def describe_backend(device: torch.device) -> str:
    """Describe the device and its back end, as in "NVIDIA H100 (torch 2.11.0, triton back end)"."""
    return f"{get_device_name(device)} (torch {torch.__version__}, {choose_backend(device).name} back end)"
