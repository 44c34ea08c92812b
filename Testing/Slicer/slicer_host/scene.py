"""The real scene with its logics, and slice views that render without a display."""

from types import SimpleNamespace

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Sequences": slicer.vtkSlicerSequencesLogic,
    "Tables": slicer.vtkSlicerTablesLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
    "Texts": slicer.vtkSlicerTextsLogic,
}
MANAGERS = ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLColorLegendDisplayableManager")


def start_scene(directory):
    """Set slicer.mrmlScene and slicer.modules; returns the application logic."""
    scene = slicer.vtkMRMLScene()
    application = slicer.vtkSlicerApplicationLogic()
    cache = slicer.vtkCacheManager()
    transfers = slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(directory / "cache"))  # where a .mrb is unpacked
    transfers.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(transfers)
    application.SetMRMLScene(scene)
    application.SetTemporaryPath(str(directory / "temporary"))
    application.SetSliceLogics(vtk.vtkCollection())
    application.SetViewLogics(vtk.vtkCollection())
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
    crosshair = slicer.vtkMRMLCrosshairNode()
    crosshair.SetCrosshairName("default")
    scene.AddNode(crosshair)
    scene.RegisterNodeClass(slicer.vtkMRMLCommandLineModuleNode())
    slicer.mrmlScene = scene
    slicer.modules = SimpleNamespace()
    for name, logic_class in LOGICS.items():
        logic = logic_class()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    slicer.modules.sequences.showSequenceBrowser = lambda browser: browser.GetID()
    slicer.modules.sequences.setToolBarActiveBrowserNode = lambda browser: browser.GetID()
    application.SetColorLogic(slicer.modules.colors.logic())
    slicer.modules.colors.logic().AddDefaultColorNodes()
    return application


class SliceView:
    def __init__(self, application, name, size=(600, 450)):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.node = self.logic.AddSliceNode(name)
        application.GetSliceLogics().AddItem(self.logic)
        self.size = size
        self.logic.ResizeSliceNode(*size)

        self.mapper = vtk.vtkImageMapper()
        actor = vtk.vtkActor2D()
        renderer = vtk.vtkRenderer()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        actor.SetMapper(self.mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        renderer.AddViewProp(actor)
        renderer.GetActiveCamera().ParallelProjectionOn()
        self.window = vtk.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.SetSize(*size)
        self.window.AddRenderer(renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)

        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application)
        for manager in MANAGERS:
            if not factory.IsDisplayableManagerRegistered(manager):
                factory.RegisterDisplayableManager(manager)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, renderer)
        self.managers.SetMRMLDisplayableNode(self.node)

    def render(self):
        """(row, column, RGB) with the legend and the outlines; row 0 is the bottom."""
        self.node.Modified()  # brings the outlines back after a scene is loaded
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()
        screenshot = vtk.vtkWindowToImageFilter()
        screenshot.SetInput(self.window)
        screenshot.ReadFrontBufferOff()
        screenshot.Update()
        return vtk_to_numpy(screenshot.GetOutput().GetPointData().GetScalars()).reshape(*self.size[::-1], 3).astype(int)

    def to_ras(self, selected):
        """The RAS positions of the pixels in a (row, column) mask."""
        rows, columns = np.nonzero(selected)
        to_ras = slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS())
        return (to_ras @ np.stack([columns, rows, 0 * rows, np.ones_like(rows)]))[:3].T

    def _find_overlay_pixels(self):
        pixels = self.render()
        return pixels[..., 0] - pixels[..., 2] > 40, np.arange(self.size[0]) > 0.88 * self.size[0]

    def get_overlay_positions(self):
        """The RAS positions of the rendered pixels that have the overlay's colours, left of the legend."""
        is_warm, at_legend = self._find_overlay_pixels()
        return self.to_ras(is_warm & ~at_legend)

    def has_legend(self):
        is_warm, at_legend = self._find_overlay_pixels()
        return (is_warm & at_legend).any(axis=1).mean() > 0.15


class LayoutManager:
    """Slicer's own layout logic makes the view nodes that a layout names."""

    def __init__(self, application):
        self.views = {name: SliceView(application, name) for name in ("Red", "Yellow", "Green")}
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(slicer.mrmlScene)

    def layoutLogic(self):
        return self._logic

    def setLayout(self, number):
        assert self._logic.GetLayoutNode().IsLayoutDescription(number)
        self._logic.GetLayoutNode().SetViewArrangement(number)

    def get_visible_views(self):
        return [node.GetSingletonTag() for node in self._logic.GetViewNodes()]
