"""The free memory of the GPU, read without importing torch or creating a CUDA context."""

import os
import subprocess

_QUERY_TIMEOUT_S = 10
_BYTES_PER_MIB = 2**20


def read_free_gpu_bytes() -> int | None:
    """Return the free memory of the first visible NVIDIA GPU, or None if there is none or it cannot be queried."""
    gpu_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if gpu_id in ("", "-1"):
        return None
    command = ["nvidia-smi", f"--id={gpu_id}", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    try:
        return (
            int(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_QUERY_TIMEOUT_S)) * _BYTES_PER_MIB
        )
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
