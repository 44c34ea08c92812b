"""Module self-tests, which operate the panels on simulated data in the running Slicer."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import slicer.cli
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from spinscout import asl_results
from spinscout.core import results
from spinscout.core.image import Image
from spinscout.slicer import nodes
from spinscout.slicer.scene import views
from spinscout.slicer.scene.node_group import NodeGroup


def _click_and_wait(panel: Any, button: Any) -> Any:
    previous_job = panel.logic.job
    button.click()
    assert panel.logic.job is not previous_job, panel.job_ui.statusLabel.text or "the button is disabled"
    return panel.logic.job.wait()


def _run_cli(module: Any, **parameters: Any) -> None:
    node = slicer.cli.runSync(module, None, parameters, update_display=False)
    assert node.GetStatus() == node.Completed, node.GetErrorText()


def check_cest_anomaly(directory: Path) -> None:
    """Check that the CEST panel displays a lesion overlay that equals the CLI module's output."""
    panel = slicer.util.getModuleWidget("CESTAnomaly").panel
    *healthy, stroke = panel.logic.simulate(directory / "rats", healthy=3, stroke_2h=1, stroke_6h=0, stroke_24h=0)
    record = panel.logic.train(healthy, directory / "simulated.safetensors", detector="mahalanobis", denoise="none")
    model = record["model"]

    panel.ui.examPath.setText(str(stroke))
    _click_and_wait(panel, panel.ui.loadButton)
    panel.ui.modelPath.setCurrentPath(model)
    panel.form["denoise"] = "none"
    result = _click_and_wait(panel, panel.ui.runButton)
    composite = views.get_composite_nodes()[0]
    assert composite.GetBackgroundVolumeID() == result[results.T2W].GetID()
    assert composite.GetForegroundVolumeID() == result[results.ANOMALY].GetID()
    np.testing.assert_allclose(result.lesion_mm3, result.summary["lesion_mm3"], rtol=1e-4)

    anomaly = nodes.add_node("vtkMRMLScalarVolumeNode", "anomaly from the CLI module")
    _run_cli(slicer.modules.cestprocess, exam=str(stroke), model=model, denoise="none", anomaly=anomaly)
    np.testing.assert_allclose(
        nodes.extract_image(anomaly).data, nodes.extract_image(result[results.ANOMALY]).data, atol=1e-4
    )


def check_iris_denoise() -> None:
    """Check that the denoising panel halves the noise and agrees with the CLI module."""
    offsets = np.linspace(-5, 5, 31)
    depth = np.linspace(0.3, 0.9, 24)[:, None, None, None] * np.ones((24, 24, 1, 1))
    clean = (1 - depth / (1 + offsets**2)).astype(np.float32)
    noisy = clean + np.random.default_rng(0).normal(0, 0.02, clean.shape).astype(np.float32)
    sidecar = {"OffsetsPpm": offsets.tolist()}
    series = NodeGroup.create("simulated", {}).add_series("series", Image(noisy, np.eye(4)), sidecar)

    panel = slicer.util.getModuleWidget("IRISDenoise").panel
    panel.ui.seriesSelector.setCurrentNodeID(series.GetID())
    denoised = nodes.extract_image(_click_and_wait(panel, panel.ui.runButton)[results.DENOISED]).data
    assert np.std(denoised - clean) < 0.5 * np.std(noisy - clean)

    output = nodes.add_node("vtkMRMLSequenceNode", "denoised by the CLI module")
    _run_cli(slicer.modules.irisdenoiseseries, series=series, denoised=output)
    np.testing.assert_allclose(nodes.extract_image(output).data, denoised, atol=1e-4)


def check_asl_qc(directory: Path) -> None:
    """Check that the ASL panel passes a normal scan and shares its score and verdict with the CLI module."""
    panel = slicer.util.getModuleWidget("ASLQC").panel
    scans = panel.logic.simulate(directory / "scans", scans=1, outliers=0, protocol="pcasl-3d")
    panel.scans.set([scans])
    panel.ui.outputPath.setCurrentPath(str(directory / "result"))
    result = _click_and_wait(panel, panel.ui.runButton)
    assert panel.ui.scanTable.item(0, 2).text() == "passes"
    assert views.get_composite_nodes()[1].GetForegroundVolumeID() == result[asl_results.DEVIATION].GetID()

    panel.ui.rejectButton.click()
    table = nodes.add_node("vtkMRMLTableNode", "table from the CLI module")
    _run_cli(slicer.modules.aslcheck, scans=str(scans), output=str(directory / "result"), table=table)
    row = dict(zip(*nodes.get_table_rows(table), strict=True))
    assert (float(row[asl_results.SCORE]), row[asl_results.VERDICT]) == (result.rows[0][asl_results.SCORE], "reject")


class SelfTest(ScriptedLoadableModuleTest):
    """A test case with an empty scene and a temporary directory."""

    def setUp(self) -> None:
        """Clear the scene and create `directory`."""
        slicer.mrmlScene.Clear(False)
        self._folder = tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath)
        self.directory = Path(self._folder.name)

    def tearDown(self) -> None:
        """Delete `directory`."""
        self._folder.cleanup()
