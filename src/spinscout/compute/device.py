"""Device selection, thread limits, chunked inference and seeding for torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from spinscout.core.image import FloatArray
from spinscout.errors import InputError

CPU = torch.device("cpu")

_CPU_CHUNK_ROWS = 512  # keeps the activations in cache
_GPU_CHUNK_ROWS = 32768  # amortises kernel launches


def _probe_device(name: str) -> Exception | None:
    """Return the error of a small operation on the device `name`, or None if it succeeds."""
    # is_available() is also true for a GPU that this build of torch has no kernels for.
    try:
        (torch.ones(2, device=name) * 2).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return error
    return None


def is_device_usable(name: str) -> bool:
    """Return whether torch can compute on the device `name`."""
    return _probe_device(name) is None


def select_device(name: str) -> torch.device:
    """Return the device `name`; for "auto", CUDA if it is usable and the CPU otherwise.

    Raises:
        InputError: If the named device is not usable.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and is_device_usable("cuda") else "cpu")
    if (error := _probe_device(name)) is None:
        return torch.device(name)
    if "out of memory" in str(error):
        cause = f"the {name} device is out of memory"
        remedy = "Close other programs that use it, give fewer --jobs, or use --device cpu"
    else:
        cause = f"torch {torch.__version__} finds no working {name} device"
        remedy = "Install a build of torch for your GPU, or use --device cpu"
    raise InputError(cause, remedy, f"--device {name}")


def get_device_name(device: torch.device) -> str:
    """Return the GPU's model name for a CUDA device, and the device type otherwise."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Limit torch to one thread, for work made of many small operations.

    They gain little from OpenMP, and each waits for its slowest thread: tens of times as long if a core is shared.
    """
    previous_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@limit_torch_threads()
def apply_in_chunks(
    function: Callable[[torch.Tensor], torch.Tensor],
    rows: FloatArray,
    device: torch.device,
    output_device: torch.device,
) -> torch.Tensor:
    """Apply a network to `rows` in chunks, without gradients. The chunk size halves if memory runs out.

    Args:
        function: Maps a float32 (row, ...) tensor to a (row, ...) tensor.
        rows: (row, ...) inputs.
        device: The device on which `function` runs.
        output_device: The device on which the result is gathered.
    """
    chunk_size = _CPU_CHUNK_ROWS if device.type == "cpu" else _GPU_CHUNK_ROWS
    start = 0
    result = torch.empty(0)
    while start < len(rows):
        try:
            with torch.no_grad():
                chunk = function(torch.as_tensor(rows[start : start + chunk_size], dtype=torch.float32, device=device))
        except torch.OutOfMemoryError:
            if chunk_size == 1:
                raise
            chunk_size //= 2
            continue
        if start == 0:
            result = torch.empty((len(rows), *chunk.shape[1:]), device=output_device)
        result[start : start + chunk_size] = chunk
        start += chunk_size
    return result


def apply_in_chunks_to_numpy(
    function: Callable[[torch.Tensor], torch.Tensor], rows: FloatArray, device: torch.device
) -> FloatArray:
    """Run `apply_in_chunks` and return its result as a NumPy array."""
    return apply_in_chunks(function, rows, device, CPU).numpy()


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and restore its previous state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
