"""The IRIS Denoise panel, through the buttons of its real .ui file."""

import json

import numpy as np
import slicer
from slicer_host.actions import (
    assert_close_to_rounding,
    click_and_wait,
    create_segment,
    get_plotted_curves,
    load_image,
    move_cursor,
    select_segment,
)

from spinscout.cli.main import run
from spinscout.slicer import nodes
from spinscout.slicer.scene.node_group import NodeGroup


def add_series(path):
    sidecar = json.loads(path.with_name("cest.json").read_text())
    return NodeGroup.create("scan", {}).add_series("series", load_image(path), sidecar)


def test_node_path_cli_module_and_command_give_the_same_numbers(denoise_panel, views, series_file, exam, tmp_path):
    assert run(["denoise", str(series_file), "-o", str(tmp_path / "command.nii.gz"), "--method", "mppca"]) == 0
    expected = load_image(tmp_path / "command.nii.gz")
    measured = load_image(series_file)
    panel = denoise_panel
    series = add_series(series_file)
    panel.form["method"] = "mppca"
    assert not panel.ui.runButton.enabled

    panel.ui.seriesPath.setText(str(exam / "6"))
    panel.ui.outputPath.setCurrentPath(str(tmp_path / "panel.nii.gz"))
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    assert_close_to_rounding(load_image(tmp_path / "panel.nii.gz").data, expected.data)
    result = panel.logic.result
    assert_close_to_rounding(measured.data - nodes.extract_image(result["residual"]).data, expected.data)
    background_ids = [view.logic.GetSliceCompositeNode().GetBackgroundVolumeID() for view in views.values()]
    assert background_ids == [
        nodes.get_proxy_node(result[name]).GetID() for name in ("measured", "denoised", "residual")
    ]
    assert panel.ui.summaryLabel.text.startswith("mppca on ")

    move_cursor(measured.to_ras(np.array([30, 28, 0])))
    offsets = np.array(nodes.get_sidecar(series)["OffsetsPpm"])
    frames = [frame for frame in np.argsort(offsets, kind="stable") if abs(offsets[frame]) < 50]
    assert_close_to_rounding(get_plotted_curves()["denoised"][1], expected.data[30, 28, 0, frames])

    from_console = panel.logic.denoise(nodes.get_proxy_node(series), method="mppca")["denoised"]
    from_cli = nodes.add_sequence_for_cli("from the CLI module")
    parameters = {"series": series, "method": "mppca", "denoised": from_cli}
    assert slicer.cli.runSync(slicer.modules.irisdenoiseseries, None, parameters).GetErrorText() == ""
    for node in (from_console, from_cli):
        assert_close_to_rounding(nodes.extract_image(node).data, expected.data)
        np.testing.assert_allclose(nodes.extract_image(node).affine, expected.affine, atol=1e-5)
        assert nodes.get_sidecar(node)["OffsetsPpm"] == offsets.tolist()


def test_only_the_mask_is_denoised(denoise_panel, series_file):
    panel = denoise_panel
    series = add_series(series_file)
    measured = load_image(series_file)
    mask = np.zeros(measured.grid_shape, bool)
    mask[20:40, 18:30] = True
    panel.ui.seriesSelector.setCurrentNodeID(series.GetID())
    select_segment(panel.ui.maskSelector, create_segment(nodes.get_proxy_node(series), mask))
    panel.form["method"] = "svd"
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    np.testing.assert_array_equal(nodes.extract_image(panel.logic.result["residual"]).data.any(axis=3), mask)


def test_next_series_does_not_replace_the_last_ones_file(denoise_panel, exam, tmp_path, monkeypatch):
    panel = denoise_panel
    output = tmp_path / "out.nii.gz"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    panel.form["method"] = "svd"
    panel.ui.seriesPath.setText(f'"{exam / "6"}"')
    panel.ui.outputPath.setCurrentPath("~/out.nii.gz")
    assert click_and_wait(panel, panel.ui.runButton) == "Done."
    written = output.read_bytes()
    panel.ui.seriesPath.setText(str(exam / "7"))
    assert "the file contains the result of another series" in click_and_wait(panel, panel.ui.runButton)
    assert output.read_bytes() == written
