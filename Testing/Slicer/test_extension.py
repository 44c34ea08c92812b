"""The extension as CMake lays it out."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import slicer
from slicer_host.actions import CHECKOUT, MODULES

TEST_DIRECTORY = Path(__file__).parent

# Slicer ships numpy, scipy, vtk and the like, and none of these.
START_BARE_SLICER = """
import sys
from pathlib import Path

host, built, directory = map(Path, sys.argv[1:])
sys.path[:0] = [str(host), str(built / "qt-scripted-modules")]
for name in "torch numba nibabel matplotlib pandas sklearn skimage typer rich jinja2 safetensors brukerapi".split():
    sys.modules[name] = None

import slicer
from slicer_host import application

application.add_python_modules()
application.start(directory, [built / "qt-scripted-modules", built / "cli-modules"])
for name in ("CESTAnomaly", "IRISDenoise", "ASLQC"):
    assert slicer.util.getModuleWidget(name).panel.ui.runButton.toolTip
    assert not slicer.util.getModule(name).properties.icon.isNull()
print(sys.modules["spinscout"].__file__, flush=True)
"""


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    directory = tmp_path_factory.mktemp("build")
    subprocess.run(
        ["cmake", "-S", CHECKOUT, "-B", directory, f"-DSlicer_DIR={TEST_DIRECTORY / 'cmake_stub'}"], check=True
    )
    return directory / "lib"


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in paths}


def test_build_contains_every_file_of_the_tree(build_directory):
    scripted = build_directory / "qt-scripted-modules"
    assert list_files(scripted / "spinscout") == list_files(CHECKOUT / "src" / "spinscout")
    for directory in ("UI", "Icons"):
        assert list_files(scripted / "Resources" / directory) == list_files(CHECKOUT / "Resources" / directory)
    assert (scripted / "pyproject.toml").is_file()
    modules = {path for name in MODULES for path in list_files(CHECKOUT / name)}
    installed = {path.name for path in (*scripted.glob("*.py"), *(build_directory / "cli-modules").iterdir())}
    assert installed == {path.name for path in modules} - {"CMakeLists.txt"}


def test_built_modules_load_with_only_what_slicer_ships(build_directory, tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", START_BARE_SLICER, TEST_DIRECTORY, build_directory, tmp_path],
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == str(build_directory / "qt-scripted-modules" / "spinscout" / "__init__.py"), (
        process.stderr
    )


@pytest.mark.parametrize("configuration", ["", "Release"])
def test_built_cli_module_starts_with_the_standard_library_alone(build_directory, configuration, tmp_path):
    (tmp_path / "qt-scripted-modules").symlink_to(build_directory / "qt-scripted-modules")
    script = (
        shutil.copytree(build_directory / "cli-modules", tmp_path / "cli-modules" / configuration) / "CESTProcess.py"
    )
    assert (
        "--anomaly" in subprocess.run([sys.executable, "-S", script, "--help"], capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("name", MODULES)
def test_module_declares_no_dependencies(app, name):
    # Dependencies change the registration order of file readers, and thereby which reader wins a tie.
    properties = slicer.util.getModule(name).properties
    assert properties.categories == ["SpinScout"]
    assert not getattr(properties, "dependencies", None)


def test_catalog_entry_agrees_with_cmake():
    entry = json.loads((CHECKOUT / "SpinScout.json").read_text())
    cmake = (CHECKOUT / "CMakeLists.txt").read_text()
    assert "project(SpinScout" in cmake
    assert f'set(EXTENSION_DEPENDS "{";".join(entry["build_dependencies"]) or "NA"}")' in cmake
