"""What the desktop application adds to the `slicer` module."""

import math
import sys
import time
import tomllib
from importlib import metadata
from types import SimpleNamespace

import slicer
from packaging.requirements import Requirement

from slicer_host import cli, pythonqt, scripted, widgets
from slicer_host.scene import LayoutManager, start_scene


class Settings:
    """QSettings without a file."""

    values = {}  # noqa: RUF012

    def contains(self, key):
        return key in self.values

    def value(self, key):
        return self.values[key]

    def setValue(self, key, value):
        self.values[key] = value


def _is_installed(requirement):
    return any(
        distribution.version in requirement.specifier for distribution in metadata.distributions(name=requirement.name)
    )


def _load_dependencies(path):
    return [Requirement(line) for line in tomllib.loads(path.read_text())["project"]["dependencies"]]


def add_python_modules():
    """Register doubles of the modules that slicer-core lacks."""
    slicer.packaging = SimpleNamespace(pip_check=_is_installed, load_pyproject_dependencies=_load_dependencies)
    slicer.cli = cli
    slicer.qSlicerScriptedLoadableModule = scripted.LoadedModule
    slicer.qSlicerScriptedLoadableModuleWidget = scripted.WidgetRepresentation
    slicer.qSlicerFileDialog = SimpleNamespace(Read=0)
    samples = []
    sample_logic = SimpleNamespace(registerCustomSampleDataSource=lambda **source: samples.append(source))
    sys.modules.update(
        {
            "qt": pythonqt.create_qt_module(QUiLoader=pythonqt.ProxyClass(widgets.QUiLoader), QSettings=Settings),
            "ctk": SimpleNamespace(ctkPathLineEdit=pythonqt.ProxyClass(widgets.ctkPathLineEdit)),
            "slicer.cli": cli,
            "slicer.packaging": slicer.packaging,
            "slicer.ScriptedLoadableModule": scripted,
            "SampleData": SimpleNamespace(SampleDataLogic=sample_logic, registered=samples),
        }
    )


class Application:
    def __init__(self, directory):
        self.temporaryPath = str(directory / "temporary")
        self.cachePath = str(directory / "cache")
        for name in ("temporary", "cache"):
            (directory / name).mkdir()
        self._logic = start_scene(directory)
        self._layouts = LayoutManager(self._logic)
        self._modules = {}
        self._slots = {"startupCompleted()": [], "aboutToQuit()": []}
        self.selected_module = None
        self.deadline = math.inf

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._layouts

    def moduleManager(self):
        return SimpleNamespace(module=self._modules.get)

    def connect(self, signature, function):
        self._slots[signature].append(function)

    def processEvents(self, flags=None):
        assert time.monotonic() < self.deadline, (
            "the test exceeded its timeout"
        )  # every wait for a job comes through here
        pythonqt.application.processEvents()
        self._logic.ProcessModified()
        self._logic.ProcessReadData()
        self._logic.ProcessWriteData()

    def load_modules(self, directories):
        """By Slicer's rule: a script that starts with #! is a CLI module, and every other one a scripted module."""
        for path in (path for directory in directories for path in sorted(directory.glob("*.py"))):
            is_cli = path.read_bytes().startswith(b"#!")
            self._modules[path.stem] = cli.load_module(path) if is_cli else scripted.LoadedModule(path)
            setattr(slicer.modules, path.stem.lower(), self._modules[path.stem])
        for function in self._slots["startupCompleted()"]:
            function()


def start(directory, module_directories=()):
    slicer.app = Application(directory)
    slicer.util.mainWindow = lambda: slicer.app
    slicer.util.selectModule = lambda name: setattr(slicer.app, "selected_module", name)
    slicer.app.load_modules(module_directories)
    return slicer.app
