"""The XML descriptions of Slicer's CLI modules. `python -m spinscout.cli.descriptions` regenerates the files."""

from dataclasses import Field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from spinscout import __version__
from spinscout.settings import (
    ANALYSIS,
    DETECTION,
    format_setting,
    get_choices,
    get_help_text,
    get_label,
    is_file_setting,
)
from spinscout.slicer.cli_modules.cli_parameters import MODULES, CliModule, DataParameter

_BASIC_SECTIONS = (ANALYSIS, DETECTION)  # the others are collapsed


def build_description(module: CliModule) -> str:
    """Return a module's XML description, generated from its data parameters and its settings class."""
    root = ElementTree.Element("executable")
    _add_text_elements(root, category="SpinScout.Batch", title=module.title, description=module.description)
    _add_text_elements(root, version=__version__, license="MIT", contributor="The SpinScout contributors")
    for channel in ("input", "output"):
        group = ElementTree.SubElement(root, "parameters")
        _add_text_elements(group, label=channel.capitalize(), description=f"The job's {channel}, as nodes or paths.")
        for parameter in module.data_parameters:
            if parameter.channel == channel:
                _add_data_parameter(group, parameter)
    settings = module.setting_fields
    sections = {setting.metadata["section"] for setting in settings}
    for section in sorted(sections, key=lambda name: (name not in _BASIC_SECTIONS, name)):
        group = ElementTree.SubElement(root, "parameters", {} if section in _BASIC_SECTIONS else {"advanced": "true"})
        _add_text_elements(group, label=section, description=f"{section} settings.")
        for setting in settings:
            if setting.metadata["section"] == section:
                _add_setting(group, setting)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def find_description_path(checkout: Path, module: CliModule) -> Path:
    """Return the path of a module's XML file, which is next to its launcher script."""
    return next(checkout.glob(f"*/{module.name}.py")).with_suffix(".xml")


def write_descriptions(checkout: Path) -> None:
    """Regenerate the XML files of all modules in a source checkout."""
    for module in MODULES:
        find_description_path(checkout, module).write_text(build_description(module), encoding="utf-8", newline="\n")


def _add_text_elements(parent: ElementTree.Element, /, **texts: str) -> None:
    for tag, text in texts.items():
        if text:
            ElementTree.SubElement(parent, tag).text = text


def _add_data_parameter(group: ElementTree.Element, parameter: DataParameter) -> None:
    element = ElementTree.SubElement(group, parameter.tag, parameter.attributes)
    _add_text_elements(element, name=parameter.name, longflag=parameter.name)
    _add_text_elements(element, description=parameter.description, label=parameter.label)
    if parameter.tag != "string":
        _add_text_elements(element, channel=parameter.channel)


def _add_setting(group: ElementTree.Element, setting: Field[Any]) -> None:
    # A boolean is an enumeration of true and false, because Slicer cannot turn off a flag that defaults to true.
    choices = get_choices(setting)
    if choices:
        tag = "string-enumeration"
    elif is_file_setting(setting):
        tag = "file"
    else:
        tag = "string"
    element = ElementTree.SubElement(group, tag)
    _add_text_elements(element, name=setting.name, longflag=setting.name, description=get_help_text(setting))
    _add_text_elements(element, label=get_label(setting), default=format_setting(setting.default))
    if tag == "file":
        _add_text_elements(element, channel="input")
    for choice in choices:
        _add_text_elements(element, element=choice)


if __name__ == "__main__":
    write_descriptions(Path(__file__).parents[3])
