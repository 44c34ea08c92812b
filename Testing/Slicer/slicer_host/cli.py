"""`slicer.cli` over Slicer's own XML parser and CLI runner.

The module description is not wrapped for Python, so it is reached through ctypes. That works for the Linux wheel only.
"""

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import slicer
import slicer_core

_LIBRARIES = Path(slicer_core.__file__).parent


def _create_std_string(text):
    """A std::string of the wheel's ABI."""
    buffer = ctypes.create_string_buffer(32)
    ctypes.CDLL("libstdc++.so.6")._ZNSsC1EPKcRKSaIcE(buffer, str(text).encode(), ctypes.create_string_buffer(8))
    return buffer


def load_module(script):
    parser = ctypes.CDLL(str(_LIBRARIES / "third_party.libs" / "libModuleDescriptionParser.so"))
    description = ctypes.create_string_buffer(1 << 16)
    xml = _create_std_string(script.with_suffix(".xml").read_text())
    parser._ZN17ModuleDescriptionC1Ev(description)
    if parser._ZN23ModuleDescriptionParser5ParseERKSsR17ModuleDescription(
        ctypes.create_string_buffer(64), xml, description
    ):
        raise ValueError(f"Slicer rejects the XML of {script}")
    parser._ZN17ModuleDescription7SetTypeERKSs(description, _create_std_string("CommandLineModule"))
    parser._ZN17ModuleDescription11SetLocationERKSs(description, _create_std_string(sys.executable))
    parser._ZN17ModuleDescription9SetTargetERKSs(description, _create_std_string(script))
    logic = slicer.vtkSlicerCLIModuleLogic()
    logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
    logic.SetMRMLScene(slicer.mrmlScene)
    base = ctypes.CDLL(str(_LIBRARIES / "libvtkSlicerBaseLogic.so"))
    address = ctypes.c_void_p(int(logic.__this__.split("_")[1], 16))
    base._ZN23vtkSlicerCLIModuleLogic27SetDefaultModuleDescriptionERK17ModuleDescription(address, description)
    return SimpleNamespace(logic=lambda: logic)


def run(module, node=None, parameters=None, wait_for_completion=False, update_display=True):
    node = node or module.logic().CreateNodeInScene()
    setters = {str: "String", bool: "Bool", int: "Int", float: "Double"}
    for name, value in (parameters or {}).items():
        type_name = "Node" if isinstance(value, slicer.vtkMRMLNode) else setters[type(value)]
        assert getattr(node, f"SetParameterAs{type_name}")(name, value), f"there is no parameter {name}"
    (module.logic().ApplyAndWait if wait_for_completion else module.logic().Apply)(node, update_display)
    return node


def runSync(module, node=None, parameters=None, update_display=True):
    return run(module, node, parameters, True, update_display)
