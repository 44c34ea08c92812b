"""User actions and simulated inputs for the checks."""

import os
import time
from functools import cache
from pathlib import Path

import slicer

from spinscout.slicer import nodes

DIRECTORY = Path(os.environ["SPINSCOUT_DESKTOP_DIRECTORY"])


def open_panel(module_name="CESTAnomaly"):
    slicer.util.selectModule(module_name)
    return slicer.util.getModuleWidget(module_name).panel


def render_window():
    for _ in range(5):  # nested layouts settle over several passes
        slicer.app.processEvents()
        time.sleep(0.02)
    slicer.util.forceRenderAllViews()


def is_fully_visible(widget):
    """Return whether no part of `widget` is hidden, scrolled away or outside the window."""
    render_window()
    return widget.visible and widget.visibleRegion().boundingRect().height() == widget.height


def wait_for_job(panel):
    """Wait for the panel's job and any follow-up job, and return the status line."""
    while panel.logic.is_busy:
        slicer.app.processEvents()
        time.sleep(0.05)
    return panel.job_ui.statusLabel.text


def click_and_wait(panel, button):
    assert button.enabled and is_fully_visible(button), f"{button.text} is disabled or not visible"
    button.click()
    return wait_for_job(panel)


def activate_item(box, text):
    """Select an item of a combo box with the signal of a user's choice."""
    assert box.findText(text) >= 0, f"there is no item {text}"
    box.setCurrentIndex(box.findText(text))
    box.activated(box.currentIndex)


def get_plot_view():
    render_window()
    return slicer.app.layoutManager().plotWidget(0).plotView()


def get_axis_range(axis_index):
    """Return the drawn range of the left (0) or the bottom (1) axis."""
    axis = get_plot_view().chart().GetAxis(axis_index)
    return axis.GetMinimum(), axis.GetMaximum()


def create_segment(volume, mask, name):
    node = nodes.add_node("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    segment = nodes.Segment(node, node.GetSegmentation().AddEmptySegment("", name))
    nodes.set_segment(segment, mask, volume)
    return segment


@cache
def simulate_rats():
    """Return the directories of three healthy rats and one with a stroke."""
    return open_panel().logic.simulate(DIRECTORY / "rats", healthy=3, stroke_2h=1, stroke_6h=0, stroke_24h=0)


@cache
def train_model():
    path = DIRECTORY / "model.safetensors"
    open_panel().logic.train(simulate_rats()[:-1], path, detector="mahalanobis", denoise="none")
    return path


@cache
def process_stroke():
    """Return the result directory of the rat with a stroke. Checks must not change it."""
    open_panel().logic.process(simulate_rats()[-1], DIRECTORY / "result", model=train_model(), denoise="none")
    slicer.mrmlScene.Clear(False)
    return DIRECTORY / "result"


def open_stroke_result():
    directory = process_stroke()
    panel = open_panel()
    panel.open(str(directory))
    return panel, panel.logic.result
