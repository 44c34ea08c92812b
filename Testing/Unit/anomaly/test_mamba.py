import pytest
import torch
from torch.nn import functional

from spinscout.anomaly.mamba.autoencoder import AutoEncoder
from spinscout.anomaly.mamba.block import Architecture, Mamba
from spinscout.anomaly.mamba.kernels.scan_torch import scan_reference


def test_has_the_parameters_of_mamba_ssm():
    assert {name: tuple(value.shape) for name, value in Mamba(24, d_state=16, d_conv=4).state_dict().items()} == {
        "A_log": (48, 16),
        "D": (48,),
        "in_proj.weight": (96, 24),
        "conv1d.weight": (48, 1, 4),
        "conv1d.bias": (48,),
        "x_proj.weight": (34, 48),
        "dt_proj.weight": (48, 2),
        "dt_proj.bias": (48,),
        "out_proj.weight": (24, 48),
    }


@pytest.mark.parametrize("d_conv", [1, 4])
def test_computes_what_its_layers_do_when_called_in_the_published_order(d_conv):
    torch.manual_seed(0)
    block, sequence = Mamba(24, 5, d_conv), torch.randn(3, 11, 24)
    signal, gate = block.in_proj(sequence).chunk(2, dim=2)
    signal = functional.silu(block.conv1d(signal.mT)[..., :11].mT)
    step, b, c = block.x_proj(signal).split([2, 5, 5], dim=2)
    scanned = (
        scan_reference(signal, functional.softplus(block.dt_proj(step)), -block.A_log.exp(), b, c) + block.D * signal
    )
    torch.testing.assert_close(block(sequence), block.out_proj(scanned * functional.silu(gate)))


@pytest.mark.parametrize("length", [4, 43, 201])
@pytest.mark.parametrize("latent", [0, 4])
def test_the_auto_encoder_rebuilds_any_length_one_voxel_at_a_time(length, latent):
    torch.manual_seed(0)
    network, spectra = AutoEncoder(Architecture(latent_size=latent), length, 2), torch.randn(3, length, 2)
    rebuilt = network(spectra)[0]
    assert rebuilt.shape == spectra.shape
    torch.testing.assert_close(network(spectra[1:2])[0], rebuilt[1:2], atol=1e-4, rtol=1e-4)
