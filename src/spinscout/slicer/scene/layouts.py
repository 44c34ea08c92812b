"""The layouts of one to three slice views, with or without a plot view."""

import qt
import slicer

from spinscout.errors import InputError
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import schema

_VIEW_COLOURS = {"Red": "#F34A33", "Yellow": "#EDD54C", "Green": "#6EB04B"}  # Slicer's defaults
SLICE_VIEWS = tuple(_VIEW_COLOURS)
PLOT_VIEW = "PlotView1"
_STARTUP_LAYOUT_SETTING = "MainWindow/layout"
# The slice view count and the presence of a plot view, by layout ID.
_LAYOUTS = {
    base_id + count: (count, has_plot)
    for base_id, has_plot in ((schema.BASE_LAYOUT_ID, True), (schema.BASE_SLICES_LAYOUT_ID, False))
    for count in range(1, len(SLICE_VIEWS) + 1)
}


def get_layout_node() -> Node:
    """Return the layout node, or None if Slicer runs without its main window."""
    manager = slicer.app.layoutManager()
    return manager and manager.layoutLogic().GetLayoutNode()


def _format_view_xml(kind: str, tag: str, label: str, colour: str = "") -> str:
    defaults = {"viewlabel": label, "viewcolor": colour}
    text = "".join(
        f'<property name="{key}" action="default">{value}</property>' for key, value in defaults.items() if value
    )
    return f'<view class="vtkMRML{kind}Node" singletontag="{tag}">{text}</view>'


def _format_split_xml(direction: str, items: list[str], first_size: int) -> str:
    """Return a layout of one or two `items`; `first_size` is the first item's share of 1000."""
    sizes = (first_size, 1000 - first_size)
    text = "".join(f'<item splitSize="{size}">{item}</item>' for size, item in zip(sizes, items, strict=False))
    return f'<layout type="{direction}" split="true">{text}</layout>'


def _format_layout_xml(slice_view_count: int, has_plot: bool) -> str:
    """Return a layout with at most two slice views in a row, as three would widen a 1366 pixel window."""
    views = [_format_view_xml("Slice", name, name[0], _VIEW_COLOURS[name]) for name in SLICE_VIEWS[:slice_view_count]]
    rows = [f'<layout type="horizontal"><item>{"</item><item>".join(views[:2])}</item></layout>']
    if lower_views := views[2:] + ([_format_view_xml("PlotView", PLOT_VIEW, "P")] if has_plot else []):
        rows.append(_format_split_xml("horizontal", lower_views, 360))
    return _format_split_xml("vertical", rows, 540)


def register_layouts() -> None:
    """Register the layouts. A scene stores only the layout ID."""
    if layout_node := get_layout_node():
        for layout_id, arguments in _LAYOUTS.items():
            if not layout_node.IsLayoutDescription(layout_id):
                layout_node.AddLayoutDescription(layout_id, _format_layout_xml(*arguments))


def use_layout(slice_view_count: int, *, has_plot: bool = True) -> None:
    """Switch to the layout with `slice_view_count` (1 to 3) slice views, above a plot view if `has_plot`."""
    if not get_layout_node():
        raise InputError("Slicer runs without its main window", "Save the scene instead of showing it")
    register_layouts()
    base_id = schema.BASE_LAYOUT_ID if has_plot else schema.BASE_SLICES_LAYOUT_ID
    slicer.app.layoutManager().setLayout(base_id + slice_view_count)
    slicer.app.processEvents(qt.QEventLoop.ExcludeUserInputEvents)  # applies the new view sizes


def add_plot_view() -> None:
    """Switch to a layout with a plot view, and keep the number of slice views if the layout is SpinScout's."""
    if layout_node := get_layout_node():
        slice_view_count, _ = _LAYOUTS.get(layout_node.GetViewArrangement(), (1, False))
        use_layout(slice_view_count)


class StartupLayoutGuard:
    """Keeps SpinScout's layouts out of Slicer's settings, which are read before the layouts are registered."""

    def __init__(self) -> None:
        layout_node = get_layout_node()
        self._user_layout_id = layout_node.GetViewArrangement()
        layout_node.AddObserver("ModifiedEvent", self._record_user_layout)
        slicer.app.connect("aboutToQuit()", self._restore_setting)

    def _record_user_layout(self, layout_node: Node, _event: str) -> None:
        layout_id = layout_node.GetViewArrangement()
        if layout_id not in (*_LAYOUTS, layout_node.SlicerLayoutNone):  # closing a scene passes through the latter
            self._user_layout_id = layout_id

    def _restore_setting(self) -> None:
        if slicer.util.settingsValue(_STARTUP_LAYOUT_SETTING, 0, converter=int) in _LAYOUTS:
            qt.QSettings().setValue(_STARTUP_LAYOUT_SETTING, self._user_layout_id)
