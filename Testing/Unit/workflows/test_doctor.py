"""The `doctor` command."""

import json
from importlib import metadata

import pytest
import torch

from spinscout.anomaly.mamba import backends
from spinscout.cli.main import run


def test_summary_reports_probes_default_device_and_versions(capsys):
    assert run(["doctor", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    cpu, cuda, _ = summary["devices"]
    assert cpu["backends"] == [{"backend": "numba", "problem": None}, {"backend": "torch", "problem": None}]
    assert (cuda["problem"] is None) == torch.cuda.is_available() == (summary["auto"]["device"] == "cuda")
    assert summary["versions"]["numba"] == metadata.version("numba")


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is available")
def test_output_explains_unavailable_devices_and_backends(capsys, monkeypatch):
    monkeypatch.setitem(backends.LOADERS, "torch", lambda: __import__("no_such_package"))
    assert run(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "unavailable: ModuleNotFoundError: No module named 'no_such_package'" in printed
    assert "CUDA" in printed
    assert "--device auto selects cpu, with the numba back end." in printed
