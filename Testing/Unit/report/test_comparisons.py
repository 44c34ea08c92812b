import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from spinscout.report.study.comparisons import compare_cohort
from spinscout.report.study.statistics import Cohort, Measure

AMIDE = Measure("amide", "mask", 1.0, "fraction of S0")


def compare_exams(exams, measure=AMIDE):
    """Compare (subject, group, time point, value) tuples."""
    cohort = Cohort()
    for *names, value in exams:
        cohort.add_exam(*names, values={measure: value})
    return compare_cohort(cohort)


def list_exams(prefix, group, timepoint, values):
    return [(f"{prefix}{index}", group, timepoint, value) for index, value in enumerate(values)]


def test_groups_get_welchs_test_on_each_animals_mean():
    sham, stroke = [1.0, 2, 4], [5.0, 9, 6, 12]
    repeats = [("s0", "sham", "2h", 0.5), ("s0", "sham", "2h", 1.5)]
    (row,) = compare_exams(list_exams("s", "sham", "2h", sham) + repeats + list_exams("t", "stroke", "2h", stroke))
    expected = stats.ttest_ind(stroke, sham, equal_var=False)
    assert (row.test, row.group, row.reference_group, row.animals, row.reference_animals) == (
        "Welch t",
        "stroke",
        "sham",
        4,
        3,
    )
    assert (row.p, row.df, row.lower, row.upper) == pytest.approx(
        (expected.pvalue, expected.df, *expected.confidence_interval())
    )
    assert row.effect_size == pytest.approx(1.812, abs=0.002)  # 5.667 / 2.633 * (1 - 3 / 19)


def test_timepoints_are_paired_by_animal_without_those_that_dropped_out():
    before, after = [10.0, 20, 30, 40, 99], [11.0, 21.5, 31, 42]
    (row,) = compare_exams(list_exams("r", "", "6h", after)[::-1] + list_exams("r", "", "baseline", before))
    assert (row.test, row.timepoint, row.reference_timepoint, row.animals) == ("paired t", "6h", "baseline", 4)
    assert (row.p, row.difference) == pytest.approx((stats.ttest_rel(after, before[:4]).pvalue, 1.375))


def test_interaction_compares_changes_and_p_values_are_adjusted_over_all_tests():
    values = np.random.default_rng(0).normal(size=(2, 2, 5))
    exams = [
        exam
        for group_index, group in enumerate("ab")
        for time_index, timepoint in enumerate(("0h", "2h"))
        for exam in list_exams(group, group, timepoint, values[group_index, time_index])
    ]
    rows = compare_exams(exams)
    assert [row.comparison for row in rows] == ["groups"] * 2 + ["timepoints"] * 2 + ["group by time"]
    changes = values[:, 1] - values[:, 0]
    assert rows[-1].p == pytest.approx(stats.ttest_ind(*changes, equal_var=False).pvalue)
    assert [row.p_holm for row in rows] == pytest.approx(multipletests([row.p for row in rows], method="holm")[1])


def test_adjustment_limits_the_degrees_of_freedom_of_unequal_groups():
    (row,) = compare_exams(list_exams("a", "a", "", range(10)) + list_exams("b", "b", "", [8, 8.1, 8.2]))
    assert row.df > 9
    assert row.p_holm == pytest.approx(2 * stats.t.sf(row.t, 4))


def test_controls_that_were_scanned_once_are_compared_with_every_timepoint():
    exams = list_exams("h", "healthy", "", [0, 0, 0])
    exams += list_exams("a", "stroke", "2h", [4, 5, 7]) + list_exams("b", "stroke", "6h", [8, 9, 12])
    rows = compare_exams(exams, Measure("lesion_mm3"))
    assert [(row.timepoint, row.reference_timepoint, row.test) for row in rows] == [
        ("2h", "", "Welch t"), ("6h", "", "Welch t"), ("6h", "2h", "Welch t"),
    ]  # fmt: skip


@pytest.mark.parametrize(("values", "note"), [([1, 2], "fewer than 3"), ([0, 0, 0], "do not vary")])
def test_untestable_rows_give_only_the_difference(values, note):
    (row,) = compare_exams(list_exams("a", "a", "", [0, 0, 0]) + list_exams("b", "b", "", values))
    assert note in row.note
    assert row.difference == np.mean(values)
    assert np.isnan([row.p, row.p_holm, row.lower, row.effect_size]).all()


def test_null_studies_with_regions_selected_on_the_data_keep_the_nominal_rate():
    rng = np.random.default_rng(0)
    studies = []
    for _ in range(150):
        cohort = Cohort()
        for animal in range(6):
            voxels = 3 * rng.normal() + rng.normal(size=(3, 2, 20))  # (time, hemisphere, voxel)
            lesion = voxels[-1, 0].argsort()[:5]
            for time in range(3):
                regions = ("tracked lesion", "mirrored tracked lesion")
                values = {
                    Measure("amide", name): voxels[time, side, lesion].mean() for side, name in enumerate(regions)
                }
                cohort.add_exam(str(animal), "", f"{time}h", values=values, circular=values if time == 2 else ())
        studies.append(compare_cohort(cohort))
    assert {row.timepoint for row in studies[0] if not row.is_tested} == {"2h"}
    assert 0.025 < np.mean([row.p < 0.05 for rows in studies for row in rows if row.is_tested]) < 0.08
    assert np.mean([any(row.p_holm < 0.05 for row in rows) for rows in studies]) < 0.09
