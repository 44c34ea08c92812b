import re

import numpy as np
import pytest
from Unit.cest.phantom import (
    OFFSETS,
    compute_positions,
    make_grid,
    make_rigid_matrix,
    read_result_image,
    simulate_frames,
    write_scan,
)

from spinscout.core.exam_result import ExamResult
from spinscout.report import exam_figures
from spinscout.report.methods.study import describe_mixed_conditions
from spinscout.report.view import SliceView, render_background
from spinscout.settings import CestSettings
from spinscout.workflows.cest import cest

FRAMES = np.r_[300, OFFSETS]
SUMMARY = {"mask": "tissue", "dorsal_ras": None, "has_orientation": True, "maps": {"anomaly": "multiple"}}
SUMMARY |= {"has_geometry": True, "relative": False, "normalisation": "already normalised"}


def render_report(exam, **options):
    cest(exam, exam.parent / "out", CestSettings(**{"denoise": "none", "device": "cpu", **options}))
    return (exam.parent / "out/report.html").read_text(encoding="utf-8")


def test_names_are_escaped_and_the_page_is_self_contained(tmp_path):
    exam = tmp_path / "<script>rat & ü"
    write_scan(exam, "cest<b>$x^$", simulate_frames(FRAMES, noise=5), offsets=FRAMES)
    page = render_report(exam, denoise="iris")
    assert "&lt;script&gt;rat &amp; ü" in page
    assert "cest&lt;b&gt;" in page
    assert not re.search(r'<script|<b>|(src|href)="(?!data:)', page)
    assert "it needs a T1 map or series" in page


@pytest.mark.parametrize(
    ("shape", "offsets"), [((1, 1, 1), FRAMES), ((9, 1, 1), FRAMES), ((4, 4, 6), FRAMES), ((3, 3, 1), [1, 1.5, 2])]
)
def test_a_tiny_uniform_phantom_gets_a_report(tmp_path, shape, offsets):
    data = simulate_frames(offsets, make_grid(shape), 0.0, shape=lambda positions: 1000 + 0 * positions[..., 0])
    write_scan(tmp_path / "exam", "cest", data, offsets=offsets)
    text = re.sub(r"base64,[^\"]+", "", render_report(tmp_path / "exam"))
    assert f"{np.prod(shape)} voxels, of which 0 failed" in text
    assert not re.search(r"\b(nan|None)\b", text)


@pytest.mark.parametrize("storage", [np.eye(4), make_rigid_matrix(degrees=90), np.diag([-1.0, 1, 1, 1])])
def test_view_orientation_is_independent_of_storage_order(storage):
    image = make_grid(pose=storage)
    view = SliceView(image.with_data(np.ones(image.grid_shape, bool)), 0, dorsal_ras=None, margin=0, pixel_count=40)
    right, anterior = (
        view.sample_image(image.with_data(compute_positions(image)[..., axis]), order=1) for axis in (0, 1)
    )
    assert np.nanmean(np.diff(right, axis=1)) < 0 < np.nanmean(np.diff(anterior, axis=0))


def test_nearly_uniform_background_gets_a_narrow_window():
    image = make_grid()
    mask = image.with_data(np.ones(image.grid_shape, bool))
    bright = compute_positions(image)[..., 0] > 4
    view = SliceView(mask, 0, dorsal_ras=None, margin=0, pixel_count=40)
    pixels = render_background(view, image.with_data(0.97 + 0.01 * bright), mask)
    assert (np.median(pixels), pixels.max()) == pytest.approx((0.6, 1), abs=0.01)


@pytest.mark.parametrize("peak", [0.5, 3.0])
def test_overlay_colours_only_scores_above_threshold_on_the_correct_side(peak):
    image = make_grid()
    score = np.where(compute_positions(image)[..., 0] > 4, peak, 0.2)
    data = {"mask": score > 0, "s0": score + 1, "anomaly": score, "lesion": score > 1}
    result = ExamResult(SUMMARY, {name: image.with_data(values) for name, values in data.items()}, {})
    ((anatomy, overlay),) = exam_figures.create_overlay_tiles(result)
    coloured = np.ptp(overlay.rgb, axis=2) > 0
    assert (anatomy.title, overlay.side_labels) == ("Outermost frames", "RL")
    assert coloured[:, : coloured.shape[1] // 2].any() == (peak > 1)
    assert not coloured[:, coloured.shape[1] // 2 :].any()


@pytest.mark.parametrize(("noise", "doubtful"), [(5, []), (40, ["SNR", "Failed map values"])])
def test_quality_table_reports_snr_and_flags_only_doubtful_metrics(tmp_path, noise, doubtful):
    write_scan(tmp_path / "exam", "cest", simulate_frames(FRAMES, noise=noise), offsets=FRAMES)
    page = render_report(tmp_path / "exam", motion=False)
    s0, mask = (read_result_image(tmp_path / "out", name).data for name in ("s0", "mask"))
    snr = float(re.search(r"(\d+) before denoising", page)[1])
    assert snr == pytest.approx(np.median(s0[mask > 0]) / noise, rel=0.1)
    assert re.findall(r'<tr class="doubtful"><th>(.*?)</th>', page) == doubtful
    assert re.findall(r"<th>(\w+)</th><td>not measured", page) == ["Drift", "Motion"]
    assert f"{len(OFFSETS)} offsets from {min(OFFSETS):g} to {max(OFFSETS):g} ppm" in page
    assert "simulated" not in page


def test_exams_of_another_field_or_saturation_time_are_noted():
    def make_summaries(*conditions):
        return [{"protocol": {"field_t": field, "saturation_s": saturation_s}} for field, saturation_s in conditions]

    assert not describe_mixed_conditions(make_summaries((7.0501, 3), (7.0502, 3), (None, None)))
    assert "7 T, 3 s of saturation or at 7 T, 2 s" in describe_mixed_conditions(make_summaries((7, 3), (7, 2)))[0]
