"""The public names of `spinscout`: their examples, and their agreement with the command."""

import doctest
import importlib
import subprocess
import sys

import numpy as np
import pytest
from Unit.cest.phantom import (
    OFFSETS,
    compute_positions,
    make_core_mask,
    make_grid,
    read_result_image,
    simulate_frames,
    write_scan,
)

import spinscout as ss
from spinscout.cli.main import run
from spinscout.errors import InputError

RELEASED_NAMES = [
    "asl_results.write_verdict",
    "errors.InputError",
    "io.tables.unguarded",
    "settings.CestSettings",
    "settings.StudySettings",
    "simulate.bloch.saturate",
    "workflows.asl.asl",
    "workflows.asl_train.asl_train",
    "workflows.cest.cest",
    "workflows.study.study",
    "workflows.train.train",
]


@pytest.mark.parametrize("name", ss.__all__)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestFinder().find(getattr(ss, name), name, globs={})
    results = [doctest.DocTestRunner().run(example) for example in examples]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("name", RELEASED_NAMES)
def test_released_name_is_importable(name):
    module, _, attribute = name.rpartition(".")
    assert callable(getattr(importlib.import_module(f"spinscout.{module}"), attribute))


def test_import_loads_no_third_party_library():
    script = "import sys, spinscout; print({'numpy', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_arrays_and_command_give_the_same_maps(tmp_path):
    signal = simulate_frames(OFFSETS, noise=5)
    s0 = simulate_frames([300], noise=5, seed=1)[..., 0]
    mask = make_core_mask(make_grid())
    t1_map_s = 2 + 0.05 * compute_positions(make_grid())[..., 0]
    write_scan(tmp_path / "exam", "cest", signal, offsets=OFFSETS, SaturationB1uT=1)
    for name, volume in (("m0", s0), ("mask", mask), ("t1map", t1_map_s)):
        write_scan(tmp_path / "exam", name, volume)
    assert run(["cest", str(tmp_path / "exam"), "-o", str(tmp_path / "result"), "--device", "cpu"]) == 0

    arrays = {"mask": mask[:, :, 0], "s0": s0[:, :, 0], "t1_map_s": t1_map_s}
    exam = ss.Exam.from_arrays(signal[:, :, 0], OFFSETS, affine=make_grid().affine, b1_ut=1, **arrays)
    spectra = ss.correct_spectra(exam, device="cpu")
    maps = ss.fit_maps(spectra)
    assert {"mtrasym", "amide", "arex_amide", "b0", "t1map"} <= maps.keys()
    for name, image in {**maps, "zspectrum": spectra.image}.items():
        np.testing.assert_array_equal(image.data, read_result_image(tmp_path / "result", name).data, err_msg=name)
    np.testing.assert_array_equal(exam.grid.data, signal)


def test_library_and_command_give_the_same_scores(cohort, model_file, stroke_result):
    spectra = ss.correct_spectra(ss.read_exam(cohort / "stroke-2h-01"), device="cpu")
    detection = ss.detect_lesions(spectra, ss.read_model(model_file), device="cpu")
    np.testing.assert_array_equal(detection.score, read_result_image(stroke_result, "anomaly").data)
    np.testing.assert_array_equal(detection.lesion_mask, read_result_image(stroke_result, "lesion").data)


def test_omitted_map_raises_its_cause():
    offsets_ppm = np.r_[300, -1:6.1:0.25]
    maps = ss.fit_maps(
        ss.correct_spectra(ss.Exam.from_arrays(simulate_frames(offsets_ppm), offsets_ppm), denoise="none")
    )
    assert "mtrasym" not in maps
    with pytest.raises(KeyError, match="mtrasym is omitted: "):
        maps["mtrasym"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": np.ones((8, 4))}, r"frames: its shape is \(8, 4\)"),
        ({"frames": "cest.nii.gz"}, "frames: .* not numeric"),
        ({"offsets_ppm": [1, 2, 3]}, "offsets_ppm: it has 3 values for 4 frames"),
        ({"offsets_ppm": [1, 2, 3, np.nan]}, "offsets_ppm: .* not finite"),
        ({"mask": np.ones((6, 8))}, r"mask: its shape is \(6, 8\)"),
        ({"affine": np.zeros((4, 4))}, "affine: .* invertible"),
        ({"b1_ut": [1, 2]}, "b1_ut: it has 2 values for 4 frames"),
        ({"b1_ut": -1}, "b1_ut: it is negative"),
        ({"field_strength_t": 0}, "field_strength_t: its value is 0"),
        ({"s0": np.ones((8, 6)), "normalized": True}, "s0: normalised frames"),
    ],
)
def test_invalid_array_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        ss.Exam.from_arrays(**{"frames": np.ones((8, 6, 4)), "offsets_ppm": [300, -3.5, 0, 3.5]} | arguments)


def test_read_exam_rejects_a_processing_option(tmp_path):
    with pytest.raises(InputError, match="denoise: it is not an option of read_exam"):
        ss.read_exam(tmp_path, denoise="none")
