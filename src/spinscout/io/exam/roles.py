"""Classification of an exam's saturation scans. CEST, WASSR, WASABI and S0 differ only relative to each other."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.series import MIN_OFFSET_COUNT, Saturation
from spinscout.io.scan import Role, Scan

# Field mapping sweeps a narrow range around water. Both spans include 0.1 ppm for rounding.
_MAX_FIELD_MAP_SPAN_PPM = 6.1
_MAX_UNNAMED_WASSR_SPAN_PPM = 4.1
_MAX_WASSR_B1_UT = 0.6  # low enough to saturate little but water
# WASABI uses a short, strong pulse to produce Rabi oscillations.
_MAX_WASABI_TIME_S = 0.02
_MIN_WASABI_B1_UT = 1


@dataclass(frozen=True)
class _PulseKey:
    """Equal for scans that can be parts of one spectrum."""

    b1_levels_ut: tuple[float, ...]  # ascending; negative if unknown
    time_s: float | None  # rounded to milliseconds


def assign_roles(scans: list[Scan]) -> list[Scan]:
    """Return `scans` with the roles that depend on the exam's other scans."""
    saturations = [saturation for scan in scans if (saturation := _get_cest_saturation(scan))]
    classified_scans = []
    for scan in scans:
        saturation = _get_cest_saturation(scan)
        role = _classify_saturation(saturation, scan.title, saturations) if saturation else scan.role
        classified_scans.append(replace(scan, role=role))
    if not any(scan.role is Role.CEST for scan in classified_scans):
        # Without a Z-spectrum, scans at one or two offsets are the exam: fingerprinting, QUESP or a time course.
        classified_scans = [
            original if scan.role is Role.OTHER else scan
            for original, scan in zip(scans, classified_scans, strict=True)
        ]
    cest_scans = [scan for scan in classified_scans if scan.role is Role.CEST and scan.read_voxels]
    return [replace(scan, role=Role.M0) if _is_s0_scan(scan, cest_scans) else scan for scan in classified_scans]


def _get_cest_saturation(scan: Scan) -> Saturation | None:
    return scan.saturation if scan.role is Role.CEST and scan.has_offsets else None


def _is_s0_scan(scan: Scan, cest_scans: list[Scan]) -> bool:
    """Return whether `scan` repeats the readout and grid of a CEST scan without saturation."""
    if scan.role not in (Role.OTHER, Role.T2W) or not scan.readout or scan.has_offsets:
        return False
    return any(cest_scan.readout == scan.readout and cest_scan.shares_grid(scan) for cest_scan in cest_scans)


def _get_pulse_key(saturation: Saturation) -> _PulseKey:
    b1_levels_ut = np.unique(saturation.power_labels[~saturation.is_reference])
    return _PulseKey(tuple(b1_levels_ut.tolist()), saturation.time_s and round(saturation.time_s, 3))


def _classify_saturation(saturation: Saturation, title: str, exam_saturations: list[Saturation]) -> Role:
    offsets_ppm = saturation.sampled_ppm
    if not len(offsets_ppm):
        return Role.M0
    pulse = _get_pulse_key(saturation)
    matching_offsets = [other.sampled_ppm for other in exam_saturations if _get_pulse_key(other) == pulse]
    pooled_offsets_ppm = np.unique(np.concatenate(matching_offsets))
    if len(pooled_offsets_ppm) < MIN_OFFSET_COUNT:
        return Role.OTHER  # an MT-weighted image

    if np.ptp(offsets_ppm) <= _MAX_FIELD_MAP_SPAN_PPM:
        is_short_pulse = pulse.time_s and pulse.time_s <= _MAX_WASABI_TIME_S
        if "wasabi" in title.lower() or (is_short_pulse and pulse.b1_levels_ut[0] >= _MIN_WASABI_B1_UT):
            return Role.WASABI
        if "wassr" in title.lower():
            return Role.WASSR

    max_b1_ut = pulse.b1_levels_ut[-1]
    may_be_low_power = 0 < max_b1_ut <= _MAX_WASSR_B1_UT or (max_b1_ut < 0 and bool(title))
    # A narrow sweep with the same B1 as a wider one is part of that spectrum.
    span_ppm = np.ptp(pooled_offsets_ppm if max_b1_ut > 0 else offsets_ppm)
    includes_water = offsets_ppm[0] < 0 < offsets_ppm[-1]
    is_wassr = may_be_low_power and span_ppm <= _MAX_UNNAMED_WASSR_SPAN_PPM and includes_water
    return Role.WASSR if is_wassr else Role.CEST
