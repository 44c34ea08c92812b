"""The CLI modules, through Slicer's XML parser and runner, and from a shell."""

import subprocess
import sys

import numpy as np
import pytest
import slicer
from slicer_host.actions import CHECKOUT, assert_close_to_rounding, find_process_ids, load_image, wait_until

from spinscout.cli import descriptions
from spinscout.errors import InputError
from spinscout.settings import format_setting
from spinscout.slicer import nodes
from spinscout.slicer.cli_modules import cli_parameters, runner


@pytest.mark.parametrize("module", cli_parameters.MODULES, ids=lambda module: module.name)
def test_xml_is_up_to_date(module):
    committed = descriptions.find_description_path(CHECKOUT, module).read_text()
    assert committed == descriptions.build_description(module), "run `python -m spinscout.cli.descriptions`"


def test_train_and_process_modules_match_command(app, cohort, exam, quick_result, tmp_path):
    model = str(tmp_path / "modèle.safetensors")
    training = {"exams": format_setting(sorted(cohort.glob("healthy-*"))), "output": model, "detector": "mahalanobis"}
    node = slicer.cli.runSync(slicer.modules.cesttrain, None, training | {"denoise": "none"})
    assert "Trained mahalanobis" in node.GetOutputText(), node.GetErrorText()

    outputs = {
        "anomaly": nodes.add_node("vtkMRMLScalarVolumeNode", "anomaly"),
        "lesion": nodes.add_node("vtkMRMLLabelMapVolumeNode", "lesion"),
        "zspectrum": nodes.add_node("vtkMRMLSequenceNode", "spectra"),
        "regions": nodes.add_node("vtkMRMLTableNode", "regions"),
    }
    mask = load_image(quick_result / "mask.nii.gz")
    labels = slicer.util.addVolumeFromArray(mask.data.T.astype("u1"), mask.affine, "mask", "vtkMRMLLabelMapVolumeNode")
    parameters = {"exam": str(exam), "model": model, "denoise": "none", "register": False, "mask_volume": labels}
    node = slicer.cli.runSync(slicer.modules.cestprocess, None, parameters | outputs)
    assert (node.GetStatusString(), node.GetErrorText()) == ("Completed", "")
    assert "Mask: user" in node.GetOutputText()
    for name in ("anomaly", "lesion", "zspectrum"):
        expected = load_image(quick_result / f"{name}.nii.gz")
        assert_close_to_rounding(nodes.extract_image(outputs[name]).data, expected.data)
        np.testing.assert_allclose(nodes.extract_image(outputs[name]).affine, expected.affine, atol=1e-5)
    assert outputs["regions"].GetColumnName(0) == "region" and outputs["regions"].GetNumberOfRows() > 10


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
def test_cancellation_leaves_no_process_and_no_file(app, cohort, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    output = tmp_path / "output"
    for directory in (scratch, output):
        directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    parameters = {"exams": str(cohort / "healthy-01"), "output": str(output / "m"), "denoise": "none", "epochs": 10**6}
    node = slicer.cli.run(slicer.modules.cesttrain, None, parameters)
    wait_until(lambda: not node.IsBusy() or (any(output.iterdir()) and node.GetProgress() > 0))
    assert find_process_ids(scratch), node.GetErrorText()
    node.Cancel()
    wait_until(lambda: not node.IsBusy() and not find_process_ids(scratch))
    assert node.GetStatusString() == "Cancelled"
    assert [*output.iterdir(), *scratch.glob("spinscout-*")] == []


def test_bad_input_prints_one_line_and_exits_with_2(series_file):
    script = CHECKOUT / "IRISDenoise" / "IRISDenoiseSeries.py"
    original_bytes = series_file.read_bytes()
    command = [sys.executable, script, "--path", series_file, "--output", series_file]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert process.stderr.startswith(f"Error: {series_file}: it is an input") and process.stderr.count("\n") == 1
    assert series_file.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--output out", "no input is given. Give --exam or --series"),
        ("--exam rat", "no output is given"),
        ("--exam rat --series z.nrrd --output out", "--series: it is given both as a node and as a path"),
        ("--exam rat --mask a --mask_volume b --output out", "--mask_volume: it is given both"),
        ("--exam rat --output out --motion maybe", "--motion: 'maybe' is not a valid value. Give true or false"),
    ],
)
def test_contradictory_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        runner.build_request(cli_parameters.PROCESS, arguments.split())


def test_batch_requires_output_directory():
    with pytest.raises(InputError, match=r"no output is given. Give --output\.$"):
        runner.build_request(cli_parameters.STUDY, ["--sheet", "sheet.csv", "--table", "table.csv"])
