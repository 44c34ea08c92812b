"""The Quantify tab, the logic's methods and the CLI module, on a series with a known solute and a known uptake."""

import json

import nibabel
import numpy as np
import pytest
import slicer
from slicer_host.actions import click_and_wait, find_setting_widget, get_plotted_curves, move_cursor, wait_for_job

from spinscout.simulate.bloch import Pool, SpinSystem, saturate
from spinscout.slicer import nodes


def write_exam(directory, z, sidecar):
    directory.mkdir()
    frames = np.random.default_rng(0).normal(1000 * z, 2, (6, 6, 1, len(z)))
    nibabel.save(nibabel.Nifti1Image(frames, np.eye(4)), directory / "cest.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.ones((6, 6, 1)), np.eye(4)), directory / "mask.nii.gz")
    (directory / "cest.json").write_text(json.dumps(sidecar))
    return directory


@pytest.fixture
def tube(tmp_path):
    offsets_ppm = np.tile(np.r_[300, np.linspace(-4, 4, 17)], 3)
    b1_ut = np.repeat([0.7, 1.5, 3], 18)
    z = saturate(SpinSystem(3, 0.3, (Pool(1.9, 200 / 111e3, 300, 0.04),)), offsets_ppm, b1_ut, 4, 9.4)
    sidecar = {"OffsetsPpm": offsets_ppm.tolist(), "SaturationB1uT": b1_ut.tolist()}
    return write_exam(tmp_path / "tube", z, sidecar | {"SaturationTimeS": 4, "MagneticFieldStrength": 9.4})


def test_tab_fits_the_loaded_exam_and_reopens_the_result(panel, tube, tmp_path, opened_paths):
    tab = panel.quantification
    assert not tab.run_button.enabled
    panel.open(str(tube))
    wait_for_job(panel)
    assert "--solute" in click_and_wait(panel, tab.run_button)
    find_setting_widget(panel, "quantify_solute").text = "creatine:1.9:4"
    tab.output_path.currentPath = str(tmp_path / "result")
    assert click_and_wait(panel, tab.run_button) == "Done."
    result = panel.logic.quantification
    assert np.median(nodes.extract_image(result["creatine_mm"]).data) == pytest.approx(50, rel=0.05)
    assert tab.map_selector.currentText == "creatine_rate" and "creatine_mm" in tab.summary_label.text
    move_cursor([1, 2, 0])
    np.testing.assert_allclose(
        get_plotted_curves()["measured"][1], nodes.extract_image(result["measured"]).data[1, 2, 0]
    )
    tab.report_button.click()
    assert len(opened_paths) == 1
    panel.open(str(tmp_path / "result"))
    assert panel.logic.quantification.node is not result.node
    assert panel.logic.quantification.map_names == result.map_names


def test_console_plots_a_time_course(panel, tmp_path):
    exam = write_exam(tmp_path / "uptake", np.repeat([0.6, 0.54], 5), {"OffsetsPpm": [1.2] * 10})
    panel.logic.show_quantification(panel.logic.measure_time_course(exam, baseline=5, interval=20))
    times_s, change = get_plotted_curves()["change"]
    np.testing.assert_allclose(times_s, 20 * np.arange(-4, 6))
    np.testing.assert_allclose(change, np.repeat([0, 0.1], 5), atol=0.02)


def test_cli_module_fills_the_first_solutes_rate(app, tube):
    rate = nodes.add_node("vtkMRMLScalarVolumeNode", "rate")
    node = slicer.cli.runSync(
        slicer.modules.cestquantify, None, {"exam": str(tube), "solute": "cr:1.9:4", "rate": rate}
    )
    assert (node.GetStatusString(), node.GetErrorText()) == ("Completed", "")
    assert np.median(nodes.extract_image(rate).data) == pytest.approx(300, rel=0.05)
