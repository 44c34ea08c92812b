"""The `doctor` workflow: the devices, back ends and library versions of this machine."""

import platform
import sys
from importlib import metadata
from typing import Any

import torch

from spinscout import __version__
from spinscout.anomaly.mamba import backends
from spinscout.compute import kernels
from spinscout.compute.device import get_device_name, is_device_usable, select_device

_LIBRARIES = (
    "torch", "triton", "mamba-ssm", "numba", "numpy", "scipy", "scikit-learn", "SimpleITK", "nibabel", "brukerapi",
    "pydicom", "nilearn", "dask",
)  # fmt: skip


def doctor() -> dict[str, Any]:
    """Test every device and back end.

    Returns:
        The JSON summary. A `problem` is None if the test succeeded, and a version is None if the library is missing.
    """
    default_device = select_device("auto")
    return {
        "spinscout": __version__,
        "python": platform.python_version(),
        "executable": sys.executable,
        "platform": platform.platform(),
        "threads": {"torch": torch.get_num_threads(), "numba": kernels.THREAD_COUNT},
        "auto": {"device": default_device.type, "backend": backends.choose_backend(default_device).name},
        "devices": [_probe_device(device_type) for device_type in ("cpu", "cuda", "mps")],
        "versions": {library: _get_installed_version(library) for library in _LIBRARIES},
    }


def _probe_device(device_type: str) -> dict[str, Any]:
    if not is_device_usable(device_type):
        return {"device": device_type, "name": None, "problem": _explain_unusable_device(device_type), "backends": []}
    device = torch.device(device_type)
    probes = [
        {"backend": backend, "problem": backends.probe_backend(backend, device)}
        for backend in backends.list_candidate_backends(device)
    ]
    return {"device": device_type, "name": get_device_name(device), "problem": None, "backends": probes}


def _explain_unusable_device(device_type: str) -> str:
    if device_type == "mps":
        return "MPS requires a Mac with Apple silicon, and a build of torch for it"
    if not torch.backends.cuda.is_built():
        return "this build of torch has no CUDA support; to use an NVIDIA GPU, install a CUDA build"
    if not torch.cuda.is_available():
        return "torch detects no GPU; check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
    return "a test operation failed; the GPU may be out of memory, or this build of torch may have no kernels for it"


def _get_installed_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
