"""The error rates of statistics.csv on simulated null studies, and the accuracy of registration between exams."""

import sys

import numpy as np
from common import print_table
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation

from spinscout.anatomy.longitudinal import register_exams
from spinscout.core import exam_result
from spinscout.core.image import Image
from spinscout.report.study.comparisons import compare_cohort
from spinscout.report.study.statistics import Cohort, Measure
from spinscout.simulate.cest.rat import Rat, SmoothField
from spinscout.simulate.cest.scanner import sample_composition

STUDY_COUNT = 1000
RAT_COUNT = 20
MAP_NAMES = ("amide", "noe")
VOXEL_COUNT = 40  # in each hemisphere
# The animals in each group, the time points, the fraction of exams that are missing, and the second group's noise.
DESIGNS = {
    "8 and 8 animals, 3 times": ((8, 8), 3, 0, 1),
    "3 and 3 animals, 3 times": ((3, 3), 3, 0, 1),
    "8 and 8, a quarter of the exams missing": ((8, 8), 3, 0.25, 1),
    "10 and 4, the 4 with twice the SD": ((10, 4), 3, 0, 2),
}


def simulate_null_cohort(rng, group_sizes, timepoint_count, missing_fraction, second_group_sd):
    """Simulate animals without any effect, whose "lesion" is the quarter of a hemisphere with the lowest amide."""
    cohort = Cohort()
    for group, (size, sd) in enumerate(zip(group_sizes, (1, second_group_sd), strict=True)):
        for animal in range(size):
            drift = rng.normal(size=(timepoint_count, len(MAP_NAMES), 1, 1)).cumsum(axis=0)  # not compound symmetric
            noise = 3 * rng.normal(size=(timepoint_count, len(MAP_NAMES), 2, VOXEL_COUNT))
            voxels = sd * (2 * rng.normal() + drift) + noise
            lesions = voxels[:, 0, 0].argsort(axis=-1)[:, : VOXEL_COUNT // 4]
            timepoints = [time for time in range(timepoint_count) if rng.random() >= missing_fraction]
            for time in timepoints:
                regions = {exam_result.LESION: lesions[time], exam_result.TRACKED: lesions[timepoints[-1]]}
                values = {
                    Measure(name, side_name): voxels[time, index, side, region].mean()
                    for region_name, region in regions.items()
                    for side, side_name in enumerate((region_name, exam_result.CONTRALATERAL_BY_REGION[region_name]))
                    for index, name in enumerate(MAP_NAMES)
                }
                circular = [item for item in values if item.region == exam_result.LESION or time == timepoints[-1]]
                cohort.add_exam(f"{group}-{animal}", str(group), f"{time}h", values=values, circular=circular)
    return cohort


def measure_error_rates(study_count):
    rows = []
    for seed, (name, design) in enumerate(DESIGNS.items()):
        rng = np.random.default_rng([2027, seed])
        studies = [
            [row for row in compare_cohort(simulate_null_cohort(rng, *design)) if row.is_tested]
            for _ in range(study_count)
        ]
        tests = [row for study in studies for row in study]
        rates = [
            np.mean([row.p < 0.05 for row in tests]),
            np.mean([not row.lower <= 0 <= row.upper for row in tests]),
            *(
                np.mean([any(getattr(row, key) < 0.05 for row in study) for study in studies])
                for key in ("p_holm", "p_fdr")
            ),
        ]
        rows.append([name, round(len(tests) / study_count), *(f"{rate:.1%}" for rate in rates)])
    header = ["Design", "Tests", "p < 0.05", "Interval excludes 0", "Any p_holm < 0.05", "Any p_fdr < 0.05"]
    print_table(f"{study_count} null studies of each design", header, rows)

    rng = np.random.default_rng(1)
    p_values = []
    for _ in range(200):
        cohort = simulate_null_cohort(rng, (8, 8), 1, 0, 1)
        sides = (exam_result.LESION, exam_result.CONTRALATERAL)
        means = [list(cohort.compute_subject_means(Measure("amide", side), cohort.cells[0]).values()) for side in sides]
        p_values.append(stats.ttest_rel(*means).pvalue)
    print(f"\nThe circular test, which is withheld, would give p < 0.05 in {np.mean(np.array(p_values) < 0.05):.0%}.")


def scan_rat(rat, pose, rng):
    """Return a noisy S0 image and the brain mask of a rat whose own coordinates are `pose` of the scanner's."""
    affine = np.diag([-0.36, -0.44, 1, 1])
    affine[:2, 3] = 17, 14
    composition, points = sample_composition(rat, Image(np.zeros((94, 64, 1)), pose @ affine), (2, 2, 1))
    signal = sum(
        fraction * rat.tissues[name].density * -np.expm1(-5 / rat.tissues[name].t1_s)
        for name, fraction in composition.fractions.items()
    )
    s0 = np.abs(signal * (1 + 0.08 * SmoothField(rng, 14.0)(points)) + rng.normal(0, 0.01, signal.shape))
    # An automatic or drawn mask has errors along its boundary.
    threshold = np.clip(0.5 + 0.2 * SmoothField(rng, 3.0)(points), 0.1, 0.9)
    brain = ndimage.gaussian_filter(composition.brain, (1, 1, 0)) > threshold
    return Image(s0, affine), Image(brain, affine)


def measure_registration():
    rows = []
    for name, degrees, shift_mm, slice_mm in (
        ("5 degrees and 2 mm", 5, 2, 0),
        ("15 degrees and 3 mm", 15, 3, 0),
        ("5 degrees, 2 mm, and 0.5 mm through the slice", 5, 2, 0.5),
    ):
        errors = []
        for seed in range(RAT_COUNT):
            rng = np.random.default_rng([7, seed])
            pose = np.eye(4)
            pose[:3, :3] = Rotation.from_euler("z", rng.choice([-1, 1]) * degrees, degrees=True).as_matrix()
            direction = rng.uniform(0, 2 * np.pi)
            pose[:3, 3] = shift_mm * np.cos(direction), shift_mm * np.sin(direction), slice_mm
            baseline = scan_rat(Rat(np.random.default_rng([8, seed])), pose, rng)
            stroke = scan_rat(Rat(np.random.default_rng([8, seed]), "24h"), np.eye(4), rng)
            registration = register_exams(*baseline, *stroke)
            points = baseline[1].to_ras(np.argwhere(baseline[1].data))
            difference = (registration.transform - pose)[:2] @ np.c_[points, np.ones(len(points))].T
            errors.append(np.linalg.norm(difference, axis=0).max() / 0.4 if registration.is_reliable else np.nan)
        rows.append([name, np.nanmedian(errors), np.nanmax(errors), int(np.isnan(errors).sum())])
    title = f"Baseline to 24 h in {RAT_COUNT} simulated rats: the largest in-plane error in the brain, in voxels"
    print_table(title, ["Repositioning", "Median", "Worst rat", "Withheld"], rows)


if __name__ == "__main__":
    measure_registration()
    measure_error_rates(int(sys.argv[1]) if sys.argv[1:] else STUDY_COUNT)
