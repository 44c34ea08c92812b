"""The extension in the desktop application. Each `check_` function of in_slicer/check_*.py is one test."""

import configparser
import re
from pathlib import Path

import pytest

CHECKS = [
    (path.stem, name)
    for path in sorted(Path(__file__).with_name("in_slicer").glob("check_*.py"))
    for name in re.findall(r"^def (check_\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
]


@pytest.mark.parametrize(("module", "function"), CHECKS, ids=[name.removeprefix("check_") for _, name in CHECKS])
def test_in_desktop(desktop, module, function):
    desktop.call_function(module, function)


def test_extension_changes_neither_the_application_nor_its_startup_layout(desktop_without_extension, new_desktop):
    expected = desktop_without_extension.call_function("application", "describe_application")
    assert expected["readers"]["scene.mrb"] == "SceneFile"
    assert new_desktop.call_function("application", "describe_application") == expected

    settings_path, user_layout_id = new_desktop.call_function("application", "quit_in_extension_layout")
    new_desktop.process.wait(120)
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(settings_path, encoding="utf-8")
    assert settings.getint("MainWindow", "layout") == user_layout_id
