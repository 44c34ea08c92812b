"""The state of the application, which this file also reads without the extension."""

import os
from pathlib import Path

import numpy as np
import qt
import slicer
import vtk


def describe_application():
    directory = Path(os.environ["SPINSCOUT_DESKTOP_DIRECTORY"])
    description = {
        "layout": slicer.app.layoutManager().layout,
        "node_count": slicer.mrmlScene.GetNumberOfNodes(),
        "toolbars": sorted(bar.objectName for bar in slicer.util.mainWindow().findChildren("QToolBar") if bar.visible),
    }
    volume = slicer.util.addVolumeFromArray(np.ones((2, 2, 2), np.float32))
    sphere = vtk.vtkSphereSource()
    sphere.Update()
    model = slicer.modules.models.logic().AddModel(sphere.GetOutput())
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    files = {"t1.nrrd": volume, "t1.nii.gz": volume, "skull.stl": model, "skull.obj": model, "affine.mat": transform}
    for name, node in files.items():
        assert slicer.util.saveNode(node, str(directory / name))
    assert slicer.mrmlScene.WriteToMRB(str(directory / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    manager = slicer.app.coreIOManager()
    return description | {"readers": {name: manager.fileType(str(directory / name)) for name in (*files, "scene.mrb")}}


def quit_in_extension_layout():
    """Return the settings file, and the ID of the layout that the user selected last."""
    from spinscout.slicer.scene import layouts

    qt.QSettings().setValue("MainWindow/RestoreGeometry", True)
    user_layout_id = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
    slicer.app.layoutManager().setLayout(user_layout_id)
    layouts.use_layout(2)
    qt.QTimer.singleShot(1000, _quit)
    return qt.QSettings().fileName(), user_layout_id


def _quit():
    slicer.util.mainWindow().saveGUIState()  # as closing the window does, after its question about unsaved data
    slicer.util.exit(0)
