"""The first-use installation, with a test double of uv that downloads nothing."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import slicer
from slicer_host.actions import CHECKOUT, click_and_wait, find_process_ids, wait_for_job, wait_until

from spinscout.errors import InputError
from spinscout.jobs import installation
from spinscout.slicer import install

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")

PIP_SCRIPT = """
import pathlib, shutil, sys
directory = pathlib.Path(sys.argv[sys.argv.index("--target") + 1]) / "bin"
directory.mkdir(parents=True)
shutil.copy(pathlib.Path(__file__).with_name("uv"), directory)
"""
# Its environment's interpreter is a wrapper of this one. The file `mode` selects how the last step ends.
UV_SCRIPT = """#!{python}
import json, pathlib, sys, time
directory = pathlib.Path({directory!r})
with (directory / "calls.jsonl").open("a") as file:
    print(json.dumps(sys.argv[1:]), file=file)
if "venv" in sys.argv:
    python = pathlib.Path(sys.argv[sys.argv.index("--clear") + 1]) / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\\ntouch {{directory}}/worker-started\\nexec {{sys.executable}} "$@"')
    python.chmod(0o755)
elif "--torch-backend" in sys.argv:
    sys.exit("PyTorch's index is unreachable")
elif (directory / "mode").read_text() == "fail":
    sys.exit("error: No space left on device")
elif (directory / "mode").read_text() == "hang":
    print("Downloading torch (858MiB)", flush=True)
    time.sleep(300)
"""


@pytest.fixture
def installer(app, monkeypatch, tmp_path):
    """A Slicer without torch."""
    state = SimpleNamespace(confirms=True, questions=[], mode_file=tmp_path / "mode")
    state.read_calls = lambda: list(map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines()))

    def answer_question(text, _title, **_):
        state.questions.append(text)
        return state.confirms

    state.mode_file.write_text("succeed")
    (tmp_path / "pip.py").write_text(PIP_SCRIPT)
    (tmp_path / "uv").write_text(UV_SCRIPT.format(python=sys.executable, directory=str(tmp_path)))
    (tmp_path / "uv").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv(install.HOME_VARIABLE, str(tmp_path / "home"))
    monkeypatch.setattr(slicer.packaging, "pip_check", lambda requirement: requirement.name != "torch")
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", answer_question)
    return state


@pytest.fixture
def load_button(panel, tmp_path):
    """A button that starts a job which only rejects its input."""
    panel.ui.examPath.setText(str(tmp_path / "missing"))
    return panel.ui.loadButton


def test_first_job_installs_an_environment_and_runs_in_it(installer, panel, load_button, tmp_path):
    assert "no such file" in click_and_wait(panel, load_button)
    assert (tmp_path / "worker-started").exists()
    python = str(tmp_path / "home" / "environment" / "bin" / "python")
    _, torch_call, package_call = installer.read_calls()
    assert torch_call[-3:-1] == ["--torch-backend", "auto"] and torch_call[-1].startswith("torch>=")
    assert python in package_call and set(install.get_installation().requirements) < set(package_call)
    assert os.environ["SPINSCOUT_PYTHON"] == python  # for the CLI modules
    assert panel.ui.pythonPath.currentPath == ""

    assert install.request_installation() is None
    assert len(installer.questions) == 1 and str(tmp_path / "home") in installer.questions[0]
    assert not installation.Installation(str(tmp_path / "home"), ["a-new-dependency"]).is_complete


def test_cancelled_installation_stops_uv_and_is_resumed(installer, panel, load_button, tmp_path):
    installer.mode_file.write_text("hang")
    load_button.click()
    wait_until(lambda: "Downloading torch" in panel.job_ui.statusLabel.text or not panel.logic.is_busy)
    assert panel.job_ui.progressBar.value > 0 and find_process_ids(tmp_path / "home")
    assert click_and_wait(panel, panel.job_ui.cancelButton) == "Cancelled."
    wait_until(lambda: not find_process_ids(tmp_path / "home"))
    assert os.environ["SPINSCOUT_PYTHON"] == ""

    installer.mode_file.write_text("succeed")
    load_button.click()
    assert "no such file" in wait_for_job(panel)
    assert sum("venv" in call for call in installer.read_calls()) == 1


def test_failed_installation_shows_its_log(installer, panel, load_button):
    installer.mode_file.write_text("fail")
    assert "The packages were not installed" in click_and_wait(panel, load_button)
    assert "No space left on device" in panel.job_ui.detailsText.plainText
    assert not install.get_installation().is_complete


def test_declining_installs_nothing_and_starts_no_job(installer, panel, load_button, tmp_path):
    installer.confirms = False
    assert "packages are not installed" in click_and_wait(panel, load_button)
    assert not (tmp_path / "home").exists()
    assert not list(Path(slicer.app.temporaryPath).glob("spinscout-job-*"))


def test_selected_environment_is_used_without_resolving_its_link(installer, panel, tmp_path):
    (tmp_path / "venv" / "bin").mkdir(parents=True)
    (tmp_path / "venv" / "bin" / "python").symlink_to(sys.executable)
    panel.ui.pythonPath.setCurrentPath(str(tmp_path / "venv"))
    assert install.request_installation() is None
    assert os.environ["SPINSCOUT_PYTHON"] == str(tmp_path / "venv" / "bin" / "python")
    panel.ui.pythonPath.setCurrentPath("")
    assert install.request_installation() is not None


def test_intel_mac_is_rejected(installer, monkeypatch):
    for module in (install, installation):
        monkeypatch.setattr(module, "platform", SimpleNamespace(system=lambda: "Darwin", version=lambda: "X86_64"))
    with pytest.raises(InputError, match="Intel Macs"):
        install.request_installation()


def test_installer_uses_the_projects_python_version():
    assert (CHECKOUT / ".python-version").read_text().strip() == installation.PYTHON_VERSION
