"""The description of an acquisition, completed from its images and validated against them."""

import numpy as np
import pytest
from Unit.asl.heads import build_series

from spinscout.asl.series.acquisition import InterpretationError, VolumeType, pair_volumes
from spinscout.asl.series.interpretation import interpret_series
from spinscout.asl.series.subtraction import subtract_series
from spinscout.core.image import Image

TYPES = {"M": "m0scan", "C": "control", "L": "label", "D": "deltam", "x": "n/a"}
PLDS_S = np.array([0.5, 1.0, 1.5])
HEAD = np.pad(1 + 0.3 * np.random.default_rng(0).random((12, 12, 8)), 3)


def simulate_image(intensities, noise=0.3):
    rng = np.random.default_rng(1)
    data = HEAD[..., None] * np.array(intensities, float) + rng.normal(0, noise, (*HEAD.shape, len(intensities)))
    return Image(data.astype(np.float32), np.diag([9.0, 9, 9, 1]))


def parse_letters(letters):
    return [TYPES[letter] for letter in letters]


def get_types(series):
    return list(interpret_series(series).acquisition.volume_types)


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize("arrange", [np.tile, np.repeat], ids=["cycled", "in runs"])
@pytest.mark.parametrize("recovery", [0, 200])
def test_plds_that_are_listed_once_are_assigned_to_the_pairs(arrange, has_context, recovery):
    plds_s = arrange(PLDS_S, 4).repeat(2)
    intensities = 200 + recovery * plds_s - np.tile([1, 0], 12) * (12 - 4 * plds_s)
    volume_types = parse_letters("M" + "LC" * 12)
    series = build_series(
        simulate_image([2000, *intensities]), volume_types if has_context else None, PostLabelingDelay=PLDS_S.tolist()
    )
    acquisition = interpret_series(series).acquisition
    assert list(acquisition.volume_types) == volume_types
    assert acquisition.plds_s[1:].tolist() == plds_s.tolist()
    assert acquisition.sources["plds_s"].startswith("PostLabelingDelay")


def test_pld_list_that_does_not_fit_is_ignored():
    series = interpret_series(build_series(simulate_image([200, 190] * 4), PostLabelingDelay=PLDS_S.tolist()))
    assert np.isnan(series.acquisition.plds_s).all()
    assert "3 values for 8 volumes" in series.diagnostics[-1].message


@pytest.mark.parametrize("letters", ["MCCMLL", "MMCLCLCLCL", "MCCCCCCCMLLLLLLL", "CLCLMCLCL", "CLCLCLM"])
def test_m0_is_found_at_any_position(letters):
    image = simulate_image([{"M": 2000, "C": 200, "L": 190}[letter] for letter in letters])
    assert get_types(build_series(image)) == parse_letters(letters)


@pytest.mark.parametrize(("phase_count", "repeat_count"), [(8, 6), (6, 3), (4, 10)])
def test_philips_phases_are_paired_without_a_sidecar(phase_count, repeat_count):
    static = 1000 * -np.expm1(-0.3 * np.arange(1, phase_count + 1))
    image = simulate_image(np.tile([*static, *(static - 6)], repeat_count))
    acquisition = interpret_series(build_series(image, PostLabelingDelay=0.3)).acquisition
    assert acquisition.is_order_known
    assert (np.diff(pair_volumes(acquisition)) == phase_count).all()
    assert np.isnan(acquisition.plds_s).all()


def test_order_is_found_with_one_pair_per_pld():
    plds_s = np.repeat(0.3 * np.arange(1, 11), 2)
    image = simulate_image(20 + 3 * plds_s**2 - np.tile([3, 0], 10), noise=0.1)
    series = interpret_series(build_series(image, PostLabelingDelay=plds_s.tolist()))
    assert series.acquisition.is_order_known
    assert list(series.acquisition.volume_types) == parse_letters("LC" * 10)


@pytest.mark.parametrize(("manufacturer", "is_known"), [("Siemens", True), ("Philips", False)])
def test_weak_contrast_confirms_only_a_known_convention(manufacturer, is_known):
    image = simulate_image([1060, 997.5, 999, 997, 1000.5, 995, 998])
    acquisition = interpret_series(build_series(image, Manufacturer=manufacturer)).acquisition
    assert acquisition.is_order_known == is_known
    assert list(acquisition.volume_types) == parse_letters("MLCLCLC")


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize("echo_times_s", [[0.01, 0.06], [0.01, 0.06] * 12], ids=["listed once", "per volume"])
def test_only_the_first_echo_is_used(has_context, echo_times_s):
    image = simulate_image([200, 120, 190, 114] * 6)
    series = build_series(image, parse_letters("CCLL" * 6) if has_context else None, EchoTime=echo_times_s)
    assert get_types(series) == parse_letters("CxLx" * 6)


@pytest.mark.parametrize(
    ("intensities", "letters", "message"),
    [
        ([200, 200, 190, 190] * 8, "CL" * 16, "contradicts the images, whose pairs are control first in blocks of 2"),
        ([190, 200] * 8, "CL" * 8, "label first"),
        ([200, 190] * 4 + [2000], "M" + "CL" * 4, "volume 8 is much brighter"),
    ],
)
def test_context_that_contradicts_the_images_is_rejected(intensities, letters, message):
    with pytest.raises(InterpretationError, match=message):
        interpret_series(build_series(simulate_image(intensities), parse_letters(letters)))


@pytest.mark.parametrize(("slices", "gain"), [(slice(6, 8), 0.3), (slice(5, 6), 1.3), (slice(None), 0)])
def test_pair_with_a_dropout_is_excluded(slices, gain):
    image = simulate_image([200, 190] * 6)
    image.data[:, :, slices, 5] *= gain
    series = interpret_series(build_series(image, parse_letters("CL" * 6)))
    assert sorted(series.exclusions) == [4, 5]


def test_extreme_voxels_are_named_and_excluded():
    image = simulate_image([50])
    image.data[3, 4, 5] = -1e13
    series = interpret_series(build_series(image, ["cbf"]))
    assert np.argwhere(np.isnan(series.image.data)).tolist() == [[3, 4, 5, 0]]
    assert "(3, 4, 5)" in series.diagnostics[0].message


def compute_m0_level(m0_image, **m0_fields):
    m0 = build_series(m0_image, ["m0scan"] * m0_image.data.shape[3], **({"PostLabelingDelay": None} | m0_fields))
    series = build_series(simulate_image([200, 190]), parse_letters("CL"), m0, EchoTime=0.01)
    return np.median(subtract_series(interpret_series(series)).m0.data[HEAD > 0] / HEAD[HEAD > 0])


RECOVERED = 1000 * -np.expm1(-np.array([0.5, 2.5, 1.5]) / 1.3)


@pytest.mark.parametrize(
    ("intensities", "fields"),
    [
        ([600, 1000], {"EchoTime": [0.06, 0.01]}),
        (RECOVERED, {"InversionTime": [0.5, 2.5, 1.5]}),
        (RECOVERED, {"RepetitionTimePreparation": [0.5, 2.5, 1.5]}),
        ([1000, 1000], {"PostLabelingDelay": [0.5, 1.5]}),
        ([0, 1000, 0], {}),
        ([1000, 1000, 700, 1000], {}),
        (RECOVERED[1:2], {"RepetitionTimePreparation": None, "RepetitionTime": 10, "RepetitionTimeExcitation": 2.5}),
        (RECOVERED[1:2], {"RepetitionTimePreparation": None, "RepetitionTime": 20, "NumberShots": 8}),
        ([785.3], {"RepetitionTimePreparation": None, "RepetitionTime": 4.8, "Manufacturer": "GE MEDICAL SYSTEMS"}),
    ],
    ids=["echoes", "inversions", "TRs", "inert PLDs", "blank", "dark", "segmented", "shots", "GE"],
)
def test_fully_relaxed_m0_is_recovered(intensities, fields):
    assert compute_m0_level(simulate_image(intensities), **fields) == pytest.approx(1000, rel=0.005)


def test_wrong_position_in_the_m0_header_is_ignored():
    image = simulate_image([1000])
    shifted = Image(image.data, image.affine + np.pad([[14]], ((1, 2), (3, 0))))
    assert compute_m0_level(shifted) == pytest.approx(1000, rel=0.001)


@pytest.mark.parametrize("gain", [1, 96])
@pytest.mark.parametrize("letters", ["MD", "DM"])
def test_ge_difference_is_identified_and_scaled(gain, letters):
    image = simulate_image([{"M": 1000, "D": 10}[letter] for letter in letters], noise=3)
    image.data[..., letters.index("D")] *= gain
    series = interpret_series(build_series(image, Manufacturer="GE", NumberOfExcitations=3))
    assert series.acquisition.volume_types[letters.index("D")] == VolumeType.DIFFERENCE
    assert np.nansum(subtract_series(series).repeats.data) / HEAD.sum() == pytest.approx(10, rel=0.05)


def test_oxford_timing_keys_are_read():
    fields = {"PostLabelingDelay": None, "LabelingDuration": None, "TagDuration": 1.4, "InitialPostLabelDelay": [0.9]}
    acquisition = build_series(simulate_image([200, 190]), **fields).acquisition
    assert (acquisition.plds_s[0], acquisition.labelling_durations_s[0]) == (0.9, 1.4)
