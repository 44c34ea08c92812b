import os
import subprocess
import sys

import pytest
import torch

from spinscout.anomaly.mamba import backends
from spinscout.anomaly.mamba.backends import Backend
from spinscout.anomaly.mamba.block import Architecture, ResidualBlock, create_mamba_mixer
from spinscout.anomaly.mamba.kernels.scan_torch import scan_reference

CPU = torch.device("cpu")


def missing():
    raise ModuleNotFoundError("No module named 'triton'")


def without_a_compiler(*inputs):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC environment variable.")


WORKING = {name: lambda name=name: Backend(name, scan_reference) for name in ("triton", "mamba-ssm")}


@pytest.mark.parametrize(
    ("triton", "mamba_ssm", "chosen"),
    [
        (WORKING["triton"], WORKING["mamba-ssm"], "triton"),
        (lambda: Backend("triton", without_a_compiler), WORKING["mamba-ssm"], "mamba-ssm"),
        (lambda: Backend("triton", lambda *inputs: -scan_reference(*inputs)), missing, "torch"),
        (lambda: Backend("triton", lambda *inputs: scan_reference(*inputs) * torch.nan), missing, "torch"),
        (missing, missing, "torch"),
    ],
)
def test_a_card_gets_the_first_back_end_whose_trial_succeeds(monkeypatch, triton, mamba_ssm, chosen):
    on_a_card, before = backends.list_candidate_backends(torch.device("cuda")), torch.get_rng_state()
    monkeypatch.setattr(backends, "list_candidate_backends", lambda device: on_a_card)
    monkeypatch.setitem(backends.LOADERS, "triton", triton)
    monkeypatch.setitem(backends.LOADERS, "mamba-ssm", mamba_ssm)
    with torch.inference_mode():  # the first call may come from anywhere
        assert backends.choose_backend.__wrapped__(CPU).name == chosen
    assert torch.equal(torch.get_rng_state(), before)


def test_the_description_names_the_device_and_the_back_end():
    assert backends.describe_backend(CPU) == f"CPU (torch {torch.__version__}, numba back end)"


def test_a_sequence_of_the_wrong_width_never_reaches_a_kernel():
    with pytest.raises((RuntimeError, ValueError), match="shape"):
        ResidualBlock(Architecture(width=16), create_mamba_mixer)(torch.zeros(2, 3, 32))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
def test_a_card_works_without_a_compiler_or_mamba_ssm(tmp_path):
    code = (
        "import sys, torch; sys.modules['mamba_ssm'] = None; from spinscout.anomaly.mamba import backends as b; "
        "card = torch.device('cuda'); print(b.describe_backend(card), b.probe_backend('torch', card))"
    )
    bare = os.environ | {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    bare.pop("CC", None)
    printed = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True, check=True).stdout
    assert "torch back end) None" in printed
