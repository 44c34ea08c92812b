import copy

import pytest
import torch

from spinscout.compute.optimiser import Trainer

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_steps_as_torchs_adam_does_also_when_the_batch_size_changes(device):
    torch.manual_seed(0)
    reference = torch.nn.Linear(5, 3)
    network = copy.deepcopy(reference).to(device)
    adam = torch.optim.Adam(reference.parameters(), 0.01, betas=(0.5, 0.999))
    trainer = Trainer(network.parameters(), lambda batch: network(batch).square().mean(), (0.5, 0.999))
    for size in [8] * 6 + [3, 8, 8]:
        batch = torch.randn(size, 5)
        trainer.step(0.01, batch)
        adam.zero_grad()
        reference(batch).square().mean().backward()
        adam.step()
    torch.testing.assert_close(network.weight.cpu(), reference.weight)
