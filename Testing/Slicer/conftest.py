import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import slicer
from slicer_host import application, pythonqt
from slicer_host.actions import CHECKOUT, MODULES

application.add_python_modules()


@pytest.fixture(scope="session")
def slicer_app(tmp_path_factory):
    app = application.start(tmp_path_factory.mktemp("slicer"), [CHECKOUT / name for name in MODULES])
    app.applicationLogic().CreateProcessingThread()
    yield app
    app.applicationLogic().TerminateProcessingThread()


@pytest.fixture
def app(slicer_app, monkeypatch):
    """Slicer with an empty scene. An exception in a Qt slot or a VTK observer fails the test."""
    errors = pythonqt.slot_errors
    errors.clear()
    monkeypatch.setattr(sys, "excepthook", lambda error_type, error, trace: errors.append(error))
    monkeypatch.setenv("SPINSCOUT_PYTHON", "")
    monkeypatch.setenv("SPINSCOUT_HOME", str(Path(slicer_app.cachePath) / "not-installed"))
    monkeypatch.setattr("spinscout.slicer.install._job_python", "")
    monkeypatch.setattr(slicer_app, "deadline", time.monotonic() + 400)
    yield slicer_app
    # A CLI module that a failed test left running would block every later one, and the end of the session.
    for node in slicer.util.getNodesByClass("vtkMRMLCommandLineModuleNode"):
        node.Cancel()
    slicer.mrmlScene.Clear(False)
    for view in slicer_app.layoutManager().views.values():
        view.logic.ResizeSliceNode(*view.size)
    if errors:
        raise errors[0]


@pytest.fixture
def panel(app):
    return slicer.util.getModuleWidget("CESTAnomaly").panel


@pytest.fixture
def denoise_panel(app):
    return slicer.util.getModuleWidget("IRISDenoise").panel


@pytest.fixture
def dialog_answers(monkeypatch):
    """The paths that the next file dialogs return."""
    answers = []
    names = ("getOpenFileName", "getSaveFileName", "getExistingDirectory")
    dialogs = SimpleNamespace(**dict.fromkeys(names, lambda *_: str(answers.pop(0))))
    dialogs.getOpenFileNames = lambda *_: tuple(map(str, answers.pop(0)))
    monkeypatch.setitem(vars(sys.modules["qt"]), "QFileDialog", dialogs)
    return answers


@pytest.fixture
def opened_paths(monkeypatch):
    """The files that were passed to QDesktopServices.openUrl."""
    paths = []
    desktop = SimpleNamespace(openUrl=lambda url: paths.append(Path(url.toLocalFile())))
    monkeypatch.setitem(vars(sys.modules["qt"]), "QDesktopServices", desktop)
    return paths


@pytest.fixture
def views(app):
    return app.layoutManager().views


@pytest.fixture(scope="session")
def quick_model(cohort, tmp_path_factory):
    """A model that needs no network, for tests of the interfaces."""
    from spinscout.settings import TrainSettings
    from spinscout.workflows.train import train

    path = tmp_path_factory.mktemp("quick-model") / "model.safetensors"
    train(sorted(cohort.glob("healthy-*")), path, TrainSettings(detector="mahalanobis", denoise="none", device="cpu"))
    return path


@pytest.fixture(scope="session")
def exam(cohort):
    return cohort / "stroke-2h-01"


@pytest.fixture(scope="session")
def quick_result(exam, quick_model, tmp_path_factory):
    """The command's result directory for the stroke rat."""
    from spinscout.cli.main import run

    directory = tmp_path_factory.mktemp("quick-result")
    assert run(["cest", str(exam), "-o", str(directory), "--model", str(quick_model), "--denoise", "none"]) == 0
    return directory


@pytest.fixture(scope="session")
def series_file(exam, tmp_path_factory):
    """One of the stroke rat's CEST scans as NIfTI, with its sidecar."""
    from spinscout.workflows.convert import convert

    return convert(exam / "6", tmp_path_factory.mktemp("series") / "cest.nii.gz")
