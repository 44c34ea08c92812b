"""Test doubles of the CTK and qMRML widgets, with only the properties, slots and signals that the real ones have."""

# ruff: noqa: N801 (the .ui files name these classes)

from xml.etree import ElementTree

import slicer
from PySide6 import QtCore, QtUiTools
from PySide6 import QtWidgets as Qt
from PySide6.QtCore import Property, Signal


def create_property(kind, name, default):
    return Property(
        kind,
        lambda self: vars(self).get(f"_{name}", default),
        lambda self, value: vars(self).update({f"_{name}": value}),
    )


def add_children(widget, *children):
    layout = Qt.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class ctkCollapsibleGroupBox(Qt.QGroupBox):
    collapsed = create_property(bool, "collapsed", False)


class ctkCollapsibleButton(ctkCollapsibleGroupBox):
    text = Property(str, Qt.QGroupBox.title, Qt.QGroupBox.setTitle)


class ctkSliderWidget(Qt.QDoubleSpinBox):
    pageStep = create_property(float, "pageStep", 10.0)


class ctkPathLineEdit(Qt.QWidget):
    currentPathChanged = Signal(str)
    showHistoryButton = create_property(bool, "showHistoryButton", True)
    Dirs = 0x001
    filters = create_property(int, "filters", 0x002)  # files

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit = Qt.QLineEdit()
        self._edit.textChanged.connect(self._emit_path_change)
        add_children(self, self._edit)

    def _emit_path_change(self, text):
        if text:  # the real validator rejects empty text
            self.currentPathChanged.emit(text)

    def setCurrentPath(self, path):
        self._edit.setText(path)

    currentPath = Property(str, lambda self: self._edit.text(), setCurrentPath)


class qMRMLWidget(Qt.QWidget):
    scene_receivers = ()  # the children that the .ui file connects to mrmlSceneChanged

    def setMRMLScene(self, scene):
        for name in self.scene_receivers:
            self.findChild(Qt.QWidget, name).setMRMLScene(scene)


class qMRMLNodeComboBox(Qt.QWidget):
    currentNodeChanged = Signal(object)
    nodeActivated = Signal(object)
    nodeTypes = create_property("QStringList", "nodeTypes", [])
    noneEnabled = create_property(bool, "noneEnabled", False)
    addEnabled = create_property(bool, "addEnabled", True)
    removeEnabled = create_property(bool, "removeEnabled", True)
    selectNodeUponCreation = create_property(bool, "selectNodeUponCreation", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene = None
        self._current = None
        self._attributes = {}
        self.box = Qt.QComboBox()
        self.box.currentIndexChanged.connect(self._emit_node_change)
        self.box.activated.connect(lambda: self.nodeActivated.emit(self.currentNode()))
        add_children(self, self.box)

    def addAttribute(self, node_type, name, value):
        self._attributes[node_type] = name, value

    def setMRMLScene(self, scene):
        self._scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            scene.AddObserver(event, lambda *_: self.list_nodes())
        self.list_nodes()

    def _accepts_node(self, node):
        name, value = self._attributes.get(node.GetClassName(), (None, None))
        return not node.GetHideFromEditors() and (name is None or node.GetAttribute(name) == value)

    def list_nodes(self):
        selected_id = self.box.currentData()
        selected_index = self.box.currentIndex()
        with QtCore.QSignalBlocker(self.box):
            self.box.clear()
            if self.noneEnabled:
                self.box.addItem("None", "")
            for kind in self.nodeTypes:
                for index in range(self._scene.GetNumberOfNodesByClass(kind)):
                    if self._accepts_node(node := self._scene.GetNthNodeByClass(index, kind)):
                        self.box.addItem(node.GetName(), node.GetID())
            index = self.box.findData(selected_id)
            # As the real one: if the selected node is deleted, its neighbour is selected.
            self.box.setCurrentIndex(index if index >= 0 else min(max(0, selected_index), self.box.count() - 1))
        self._emit_node_change()

    def _emit_node_change(self):
        if self.currentNode() is not self._current:
            self._current = self.currentNode()
            self.currentNodeChanged.emit(self._current)

    def currentNode(self):
        return self._scene.GetNodeByID(self.box.currentData() or "")

    def setCurrentNodeID(self, node_id):
        self.list_nodes()  # the real one follows changes of attributes
        before = self.box.currentIndex()
        self.box.setCurrentIndex(max(0, self.box.findData(node_id)))
        if self.box.currentIndex() not in (0, before):  # the real one chooses by sending its list a key press
            self.nodeActivated.emit(self.currentNode())


class qMRMLSegmentSelectorWidget(Qt.QWidget):
    currentNodeChanged = Signal(object)
    currentSegmentChanged = Signal(str)
    noneEnabled = create_property(bool, "noneEnabled", False)
    selectNodeUponCreation = create_property(bool, "selectNodeUponCreation", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._nodes = qMRMLNodeComboBox()
        self._segment = ""
        self._nodes.nodeTypes = ["vtkMRMLSegmentationNode"]
        self._nodes.currentNodeChanged.connect(self._node_changed)
        self._observed = None
        add_children(self, self._nodes)

    def setMRMLScene(self, scene):
        self._nodes.noneEnabled = self.noneEnabled
        self._nodes.setMRMLScene(scene)

    def _segment_ids(self):
        return self.currentNode().GetSegmentation().GetSegmentIDs() if self.currentNode() else ()

    def _replace_missing_segment(self, *_):
        # As the real one: no segment is selected at first, and the first segment replaces one that does not exist.
        if self._segment and self._segment not in self._segment_ids() and self._segment_ids():
            self.setCurrentSegmentID(self._segment_ids()[0])

    def _node_changed(self, node):
        if self._observed:
            self._observed[0].RemoveObserver(self._observed[1])
        event = slicer.vtkSegmentation.SegmentRemoved
        self._observed = node and (node, node.AddObserver(event, self._replace_missing_segment))
        self._replace_missing_segment()
        self.currentNodeChanged.emit(node)

    def currentNode(self):
        return self._nodes.currentNode()

    def setCurrentNodeID(self, node_id):
        self._nodes.setCurrentNodeID(node_id)

    def currentSegmentID(self):
        return self._segment

    def setCurrentSegmentID(self, segment):
        if segment != self._segment and self.currentNode() and segment in ("", *self._segment_ids()):
            self._segment = segment
            self.currentSegmentChanged.emit(segment)


WIDGET_DOUBLES = {name: kind for name, kind in globals().items() if name.startswith(("ctk", "qMRML"))}


class QUiLoader(QtUiTools.QUiLoader):
    created = ()  # keeps the Python halves of the widgets alive

    def createWidget(self, class_name, parent=None, name=""):
        if class_name not in WIDGET_DOUBLES:
            return super().createWidget(class_name, parent, name)
        widget = WIDGET_DOUBLES[class_name](parent)
        widget.setObjectName(name)
        QUiLoader.created += (widget,)
        return widget

    def load(self, file):
        # PySide knows neither vtkMRMLScene* nor CTK's enumerations.
        ui = ElementTree.parse(file.fileName()).getroot()
        scene_receivers = [element.findtext("receiver") for element in ui.iter("connection")]
        ui.remove(ui.find("connections"))
        for widget in ui.iter("widget"):
            for element in [
                element
                for element in widget.findall("property")
                if (element[0].text or "").startswith("ctkPathLineEdit::")
            ]:
                widget.remove(element)
        buffer = QtCore.QBuffer()
        buffer.setData(ElementTree.tostring(ui))
        widget = super().load(buffer)
        widget.scene_receivers = scene_receivers
        QUiLoader.created += (widget,)
        return widget
