"""User actions and assertions that the tests share."""

import re
import time
from pathlib import Path

import nibabel
import numpy as np
import slicer
from PySide6 import QtCore, QtTest, QtWidgets

from slicer_host.pythonqt import Proxy, unwrap
from spinscout.core.image import Image

CHECKOUT = Path(__file__).parents[3]
MODULES = ("CESTAnomaly", "IRISDenoise", "ASLQC")


def load_image(path):
    file = nibabel.load(path)
    return Image(file.get_fdata(dtype=np.float32), file.affine)


def compute_centroid_ras(image):
    return image.to_ras(np.argwhere(image.data > 0)).mean(axis=0)


def wait_until(condition):
    """Process GUI events until `condition()` is true."""
    while not condition():
        slicer.app.processEvents()
        time.sleep(0.01)


def wait_for_job(panel):
    """Wait for the panel's job and any follow-up job, and return the status line."""
    wait_until(lambda: not panel.logic.is_busy and (not panel.logic.job or panel.logic.job.process.has_exited))
    return panel.job_ui.statusLabel.text


def click_and_wait(panel, button):
    assert button.enabled
    button.click()
    return wait_for_job(panel)


def find_setting_widget(panel, name):
    return Proxy(unwrap(panel.widget).findChild(QtWidgets.QWidget, f"{name}Setting"))


def _find_column(table, title):
    return [table.horizontalHeaderItem(index).text() for index in range(table.columnCount)].index(title)


def get_column_texts(table, title):
    """The cells from top to bottom, as they are shown."""
    return [table.item(row, _find_column(table, title)).text() for row in range(table.rowCount)]


def _click_viewport(view, point):
    QtTest.QTest.mouseClick(view.viewport(), QtCore.Qt.LeftButton, pos=point)


def click_row(table, view_row):
    view = unwrap(table)
    view.scrollToItem(view.item(view_row, 0))
    _click_viewport(view, view.visualItemRect(view.item(view_row, 0)).center())


def click_heading(table, title):
    header = unwrap(table).horizontalHeader()
    index = _find_column(table, title)
    _click_viewport(header, QtCore.QPoint(header.sectionViewportPosition(index) + header.sectionSize(index) // 2, 5))


def get_layer_nodes(view):
    composite = view.logic.GetSliceCompositeNode()
    ids = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID()
    return tuple(node_id and slicer.mrmlScene.GetNodeByID(node_id) for node_id in ids)


def run_examples(*headings):
    """The Python examples of these sections of the manual, in order; returns the names that they define."""
    names = {"slicer": slicer}
    for section in (CHECKOUT / "docs" / "slicer.md").read_text().split("\n## "):
        if section.partition("\n")[0] in headings:
            for example in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
                exec(example, names)
    return names


def move_cursor(ras):
    slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode").SetCursorPositionRAS(list(ras))


def get_plotted_curves():
    """The plot view's curves as {name: (x, y)}."""
    view = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLPlotViewNode")
    chart = slicer.mrmlScene.GetNodeByID(view.GetPlotChartNodeID())
    curves = [chart.GetNthPlotSeriesNode(index) for index in range(chart.GetNumberOfPlotSeriesNodes())]
    return {
        curve.GetName(): tuple(
            slicer.util.arrayFromTableColumn(curve.GetTableNode(), name).copy()
            for name in (curve.GetXColumnName(), curve.GetYColumnName())
        )
        for curve in curves
    }


def create_segment(volume, mask, name="drawn"):
    """A segment with a mask's voxels, as the Segment Editor makes it on a volume."""
    from spinscout.slicer import nodes

    node = nodes.add_node("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    segment = nodes.Segment(node, node.GetSegmentation().AddEmptySegment("", name))
    nodes.set_segment(segment, mask, volume)
    return segment


def select_segment(selector, segment):
    selector.setCurrentNodeID(segment.node.GetID())
    selector.setCurrentSegmentID(segment.id)


def find_process_ids(directory):
    """Return the IDs of the running processes whose command line contains `directory`."""
    process_ids = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if str(directory).encode() in (process / "cmdline").read_bytes():
                process_ids.append(int(process.name))
        except OSError:
            continue  # it has just ended
    return process_ids


def assert_close_to_rounding(actual, expected):
    """Assert equality up to the rounding differences between processes."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * max(1, np.nanmax(np.abs(expected))))
