"""PySide6 behind proxies that behave as Slicer's PythonQt does.

A Qt property is an attribute and not a method, no new attribute can be set, and signals are connected by signature.
"""

import inspect
import os
from types import ModuleType

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from PySide6 import QtCore, QtGui, QtWidgets

application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
slot_errors = []  # Qt swallows these, so the tests look here


def unwrap(value):
    if isinstance(value, os.PathLike):
        raise TypeError("PythonQt does not take a Path")
    return value._object if isinstance(value, Proxy) else value


def wrap(value):
    if isinstance(value, QtCore.QObject | QtWidgets.QWidgetItem):
        return Proxy(value)
    return tuple(map(wrap, value)) if isinstance(value, list | tuple) else value


def create_slot(function, count=0):
    """Passes on as many of a signal's first `count` arguments as the function takes."""
    parameters = inspect.signature(function).parameters.values()
    if not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        count = min(count, len(parameters))

    def slot(*arguments):
        try:
            function(*map(wrap, arguments[:count]))
        except Exception as error:
            slot_errors.append(error)

    return slot


class Proxy:
    def __init__(self, wrapped):
        object.__setattr__(self, "_object", wrapped)

    def _has_property(self, name):
        return isinstance(self._object, QtCore.QObject) and self._object.metaObject().indexOfProperty(name) >= 0

    def __getattr__(self, name):
        if self._has_property(name):
            return wrap(self._object.property(name))
        if name == "name":
            return self._object.objectName()
        method = getattr(self._object, name)
        return lambda *arguments: wrap(method(*map(unwrap, arguments)))

    def __setattr__(self, name, value):
        if not self._has_property(name):
            raise AttributeError(f"'{name}' is not a property of {self.className()}")
        self._object.setProperty(name, unwrap(value))

    def __bool__(self):
        """An empty layout is false in PythonQt, so Slicer's childWidgetVariables skips it."""
        return not (isinstance(self._object, QtWidgets.QLayout) and self._object.count() == 0)

    def className(self):
        return self._object.metaObject().className()

    def connect(self, signature, function):
        """Connect a signal. Unlike PythonQt, raise an error for a mistyped signature."""
        meta_object = self._object.metaObject()
        if meta_object.indexOfSignal(signature.replace("vtkMRMLNode*", "PyObject")) < 0:
            raise AttributeError(f"{meta_object.className()} has no signal {signature}")
        name, arguments = signature.removesuffix(")").split("(")
        getattr(self._object, name).connect(create_slot(function, len(arguments.split(",")) if arguments else 0))


class ProxyClass:
    def __init__(self, qt_class):
        self._qt_class = qt_class

    def __call__(self, *arguments):
        return Proxy(self._qt_class(*map(unwrap, arguments)))

    def __getattr__(self, name):
        return getattr(self._qt_class, name)


class QTimer:
    @staticmethod
    def singleShot(milliseconds, function):
        QtCore.QTimer.singleShot(milliseconds, create_slot(function))


def create_qt_module(**overrides):
    def get_attribute(name):
        for source in (QtWidgets, QtGui, QtCore):
            if name.startswith("Q") and hasattr(source, name):
                qt_class = getattr(source, name)
                return ProxyClass(qt_class) if issubclass(qt_class, QtCore.QObject) else qt_class
        raise AttributeError(name)

    module = ModuleType("qt")
    vars(module).update(overrides, QTimer=QTimer, __getattr__=get_attribute)
    return module
