"""The metrics, and the artefact that each one indicates. Scoring has no other knowledge of ASL."""

from dataclasses import dataclass

from spinscout.asl_results import (
    CLIPPING,
    COVERAGE,
    DELAYED_ARRIVAL,
    IMPLAUSIBLE_SCALE,
    LOW_CONTRAST,
    LOW_SIGNAL,
    MOTION,
    POOR_LABELLING,
)

# The keys are columns of qc.tsv and names in reference files. The values are the report's labels.
METRIC_LABELS = {
    "qei": "QEI",
    "structural_similarity": "Structural similarity",
    "dispersion": "Index of dispersion",
    "negative_share": "Negative fraction of grey matter",
    "gm_cbf": "Grey-matter CBF (ml/100 g/min)",
    "gm_att_s": "Grey-matter arterial transit time (s)",
    "gm_level": "Grey-matter level (protocol's unit)",
    "signal_percent_of_m0": "Signal (% of M0)",
    "asymmetry": "Asymmetry of the hemispheres",
    "asymmetry_anterior": "Asymmetry, anterior arteries",
    "asymmetry_middle": "Asymmetry, middle arteries",
    "asymmetry_posterior": "Asymmetry, posterior arteries",
    "posterior_ratio": "Posterior / carotid territory",
    "anterior_ratio": "Anterior / middle territory",
    "spatial_cov": "Spatial CoV",
    "repeatable_cov": "Spatial CoV without noise",
    "peak_ratio": "Brightest / median grey matter",
    "bright_spots": "Bright spots",
    "repeatable_spots": "Bright spots in both halves of the repeats",
    "distal_ratio": "Distal / proximal cortex",
    "watershed_ratio": "Watershed / core",
    "weighted_delay_s": "Signal-weighted PLD (s)",
    "gm_wm_ratio": "GM / WM",
    "tissue_contrast": "Tissue contrast",
    "sharpness": "Sharpness",
    "noise": "Noise (protocol's unit)",
    "snr": "SNR of the map in 0.1 ml",
    "temporal_snr": "Temporal SNR",
    "motion_mean_mm": "Mean displacement (mm)",
    "motion_max_mm": "Largest displacement (mm)",
    "drift_mm": "Largest drift (mm)",
    "spike_ratio": "Worst / median pair",
    "dark_rim": "Dark rim",
    "rim_dipole": "Dark rim opposite a bright one",
    "rim_asymmetry": "Asymmetry of the surface alone",
    "rim_ratio": "Rim / interior",
    "clipped_share": "Clipped fraction of grey matter",
    "coverage": "Coverage",
    "template_match": "Match with MNI152",
}

# The signs of the deviations that indicate an artefact.
LOW = (-1,)
HIGH = (1,)
EITHER = (-1, 1)


@dataclass(frozen=True)
class CohortCheck:
    """A test of one metric against normal scans of the same protocol.

    Attributes:
        metric: The metric's name.
        reason: The artefact that a deviation indicates.
        signs: `LOW`, `HIGH` or `EITHER`.
        z_threshold: The deviation in SD that flags a scan. It is lower for the commonest artefacts, and higher
            where normal scans have long tails.
        min_sd: A lower bound on the SD, so that a very uniform cohort does not flag negligible deviations.
        is_log: Whether the metric is compared on a logarithmic scale.
        is_specific: False if several artefacts affect the metric similarly.
    """

    metric: str
    reason: str
    signs: tuple[int, ...]
    z_threshold: float
    min_sd: float
    is_log: bool = True
    is_specific: bool = True


COHORT_CHECKS = (
    CohortCheck("gm_level", POOR_LABELLING, LOW, 2.7, 0.08),
    CohortCheck("asymmetry", POOR_LABELLING, EITHER, 3.1, 0.025, is_log=False),
    CohortCheck("asymmetry_anterior", POOR_LABELLING, EITHER, 3.5, 0.025, is_log=False),
    CohortCheck("asymmetry_middle", POOR_LABELLING, EITHER, 3.3, 0.025, is_log=False),
    CohortCheck("asymmetry_posterior", POOR_LABELLING, EITHER, 3.5, 0.025, is_log=False),
    CohortCheck("posterior_ratio", POOR_LABELLING, EITHER, 3.1, 0.03),
    CohortCheck("anterior_ratio", POOR_LABELLING, EITHER, 3.6, 0.03),
    CohortCheck("bright_spots", DELAYED_ARRIVAL, HIGH, 4.2, 0.04, is_log=False),
    CohortCheck("distal_ratio", DELAYED_ARRIVAL, LOW, 3.3, 0.03),
    CohortCheck("watershed_ratio", DELAYED_ARRIVAL, LOW, 3.3, 0.03),
    CohortCheck("weighted_delay_s", DELAYED_ARRIVAL, HIGH, 3.2, 0.015),
    CohortCheck("peak_ratio", DELAYED_ARRIVAL, HIGH, 4.5, 0.03, is_specific=False),
    CohortCheck("spatial_cov", DELAYED_ARRIVAL, HIGH, 3.4, 0.05, is_specific=False),
    CohortCheck("gm_wm_ratio", LOW_CONTRAST, LOW, 3.3, 0.03),
    CohortCheck("tissue_contrast", LOW_CONTRAST, LOW, 3.2, 0.04, is_log=False),
    CohortCheck("sharpness", LOW_CONTRAST, LOW, 3.4, 0.04, is_log=False),
    CohortCheck("structural_similarity", LOW_CONTRAST, LOW, 3.4, 0.02, is_log=False, is_specific=False),
    CohortCheck("noise", LOW_SIGNAL, HIGH, 3.2, 0.08),
    CohortCheck("snr", LOW_SIGNAL, LOW, 3.3, 0.1, is_specific=False),
    CohortCheck("motion_mean_mm", MOTION, HIGH, 3.2, 0.2),
    CohortCheck("motion_max_mm", MOTION, HIGH, 3.2, 0.2),
    CohortCheck("drift_mm", MOTION, HIGH, 3.5, 0.2),
    CohortCheck("spike_ratio", MOTION, HIGH, 4.5, 0.08),
    CohortCheck("dark_rim", MOTION, HIGH, 4.0, 0.08),
    CohortCheck("rim_ratio", MOTION, HIGH, 4.2, 0.05),
    CohortCheck("coverage", COVERAGE, LOW, 4.0, 0.025, is_log=False),  # good real scans differ by 10%
)


@dataclass(frozen=True)
class AbsoluteLimit:
    """A bound that no usable scan exceeds, in any protocol or cohort.

    Attributes:
        metric: The metric's name.
        reason: The artefact that a violation indicates.
        typical: The metric's value in a good scan.
        bound: The value that flags a scan. It is an upper bound if above `typical`, and a lower bound otherwise.
        is_log: Whether the metric is compared on a logarithmic scale.
        is_specific: False if several artefacts affect the metric similarly.
    """

    metric: str
    reason: str
    typical: float
    bound: float
    is_log: bool = True
    is_specific: bool = True


ABSOLUTE_LIMITS = (
    AbsoluteLimit("gm_cbf", POOR_LABELLING, 50, 15),
    AbsoluteLimit("signal_percent_of_m0", POOR_LABELLING, 0.6, 0.1),
    # Children reach about 100 in the template's grey matter, and short PLDs about 2% of M0.
    AbsoluteLimit("gm_cbf", IMPLAUSIBLE_SCALE, 60, 120),
    AbsoluteLimit("signal_percent_of_m0", IMPLAUSIBLE_SCALE, 1, 4),
    AbsoluteLimit("clipped_share", CLIPPING, 0, 0.03, is_log=False),
    *(AbsoluteLimit("asymmetry", POOR_LABELLING, 0, sign * 0.3, is_log=False) for sign in EITHER),
    *(
        AbsoluteLimit(f"asymmetry_{territory}", POOR_LABELLING, 0, sign * 0.4, is_log=False)
        for territory in ("anterior", "middle", "posterior")
        for sign in EITHER
    ),
    AbsoluteLimit("posterior_ratio", POOR_LABELLING, 0.9, 0.5),
    AbsoluteLimit("posterior_ratio", POOR_LABELLING, 0.9, 1.7),
    AbsoluteLimit("repeatable_cov", DELAYED_ARRIVAL, 0.3, 0.67, is_specific=False),
    AbsoluteLimit("repeatable_spots", DELAYED_ARRIVAL, 0, 0.9, is_log=False),
    AbsoluteLimit("distal_ratio", DELAYED_ARRIVAL, 1, 0.5),
    AbsoluteLimit("watershed_ratio", DELAYED_ARRIVAL, 1, 0.5),
    # Good scans give as little as 1.3, and the mean of the small white-matter mask varies by 10% or more.
    AbsoluteLimit("gm_wm_ratio", LOW_CONTRAST, 1.6, 1.0),
    AbsoluteLimit("snr", LOW_SIGNAL, 5, 1.2),
    AbsoluteLimit("negative_share", LOW_SIGNAL, 0, 0.1, is_log=False, is_specific=False),
    AbsoluteLimit("motion_mean_mm", MOTION, 0.2, 1.5),
    AbsoluteLimit("motion_max_mm", MOTION, 0.5, 5.0),
    AbsoluteLimit("spike_ratio", MOTION, 1.3, 6.0),
    AbsoluteLimit("rim_dipole", MOTION, 0, 1.0, is_log=False),
    AbsoluteLimit("coverage", COVERAGE, 0.95, 0.7, is_log=False),
)

# These flag no scan, but attribute a flagged scan's regional differences to a subtraction rim.
RIM_LIMITS = (
    AbsoluteLimit("rim_dipole", MOTION, 0, 0.3, is_log=False),
    AbsoluteLimit("rim_asymmetry", MOTION, 0, 0.5, is_log=False),
)

# For the whole brain. A rodent has a higher CBF, and an eighth of a human's size.
RODENT_LIMITS = (
    AbsoluteLimit("gm_cbf", POOR_LABELLING, 120, 25),
    AbsoluteLimit("signal_percent_of_m0", POOR_LABELLING, 2, 0.2),
    AbsoluteLimit("gm_cbf", IMPLAUSIBLE_SCALE, 200, 500),
    AbsoluteLimit("signal_percent_of_m0", IMPLAUSIBLE_SCALE, 5, 20),
    AbsoluteLimit("clipped_share", CLIPPING, 0, 0.03, is_log=False),
    AbsoluteLimit("snr", LOW_SIGNAL, 5, 1.2),
    AbsoluteLimit("negative_share", LOW_SIGNAL, 0, 0.1, is_log=False, is_specific=False),
    AbsoluteLimit("motion_mean_mm", MOTION, 0.025, 0.2),
    AbsoluteLimit("motion_max_mm", MOTION, 0.06, 0.6),
    AbsoluteLimit("spike_ratio", MOTION, 1.3, 6.0),
)

# The evidence for other reasons that an artefact causes, per unit of evidence for the artefact itself.
SIDE_EFFECTS = {
    CLIPPING: {DELAYED_ARRIVAL: 1.0, POOR_LABELLING: 1.0, LOW_CONTRAST: 1.0, MOTION: 0.5},
    IMPLAUSIBLE_SCALE: {LOW_SIGNAL: 2.0},
    MOTION: {DELAYED_ARRIVAL: 3.0, POOR_LABELLING: 1.5, LOW_CONTRAST: 2.0, LOW_SIGNAL: 1.2},
    LOW_SIGNAL: {DELAYED_ARRIVAL: 0.6, MOTION: 0.8, LOW_CONTRAST: 0.3},
    POOR_LABELLING: {DELAYED_ARRIVAL: 1.0, LOW_CONTRAST: 1.0, LOW_SIGNAL: 0.4, MOTION: 0.15},
    DELAYED_ARRIVAL: {POOR_LABELLING: 0.4, LOW_CONTRAST: 0.5, MOTION: 0.15},
    COVERAGE: {DELAYED_ARRIVAL: 0.4, POOR_LABELLING: 0.3, LOW_CONTRAST: 0.4, MOTION: 0.1},
}
