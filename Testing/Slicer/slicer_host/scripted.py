"""`slicer.ScriptedLoadableModule`, and the objects through which Slicer holds a scripted module."""

import importlib.util
import sys
import unittest
from types import SimpleNamespace

import slicer
from PySide6 import QtWidgets

from slicer_host.pythonqt import Proxy


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent
        self.moduleName = type(self).__name__


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent = parent
        self.layout = parent.layout()

    def setup(self):
        """The real one adds the developer's buttons."""


class ScriptedLoadableModuleLogic:
    def __init__(self):
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        if node := slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode"):
            return node
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(self.moduleName)
        return slicer.mrmlScene.AddNode(node)


ScriptedLoadableModuleTest = unittest.TestCase


class WidgetRepresentation:
    def __init__(self, widget_class):
        parent = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(parent)
        self._widget = widget_class(Proxy(parent))
        self._widget.setup()

    def self(self):
        return self._widget


class LoadedModule:
    def __init__(self, path):
        self.name = path.stem
        self._representation = None
        specification = importlib.util.spec_from_file_location(self.name, path)
        self.source = sys.modules[self.name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(self.source)
        self.properties = SimpleNamespace(path=str(path))
        self.instance = getattr(self.source, self.name)(self.properties)

    def widgetRepresentation(self):
        self._representation = self._representation or WidgetRepresentation(getattr(self.source, f"{self.name}Widget"))
        return self._representation
