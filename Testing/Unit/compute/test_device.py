import numpy as np
import pytest
import torch

from spinscout.compute.device import apply_in_chunks_to_numpy, seed_torch, select_device
from spinscout.errors import InputError


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_cuda_is_an_error_and_auto_is_the_cpu():
    assert select_device("auto").type == "cpu"
    with pytest.raises(InputError, match="--device cpu"):
        select_device("cuda")


def test_full_gpu_is_reported_as_out_of_memory(monkeypatch):
    def allocate_tensor(*_, **__):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch, "ones", allocate_tensor)
    with pytest.raises(InputError, match=r"out of memory.*fewer --jobs"):
        select_device("cuda")


def test_chunks_shrink_until_they_fit_in_memory():
    def double_rows(rows):
        if len(rows) > 20:
            raise torch.OutOfMemoryError
        return 2 * rows

    rows = np.arange(300.0)[:, None]
    np.testing.assert_array_equal(apply_in_chunks_to_numpy(double_rows, rows, torch.device("cpu")), 2 * rows)


def test_seeding_restores_the_generator():
    before = torch.get_rng_state()
    with seed_torch(3):
        torch.rand(5)
    assert torch.equal(torch.get_rng_state(), before)
