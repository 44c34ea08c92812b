"""The keys of an exam's `summary.json` (format 1). They are a stored schema, independent of attribute names."""

from dataclasses import asdict
from typing import Any

import numpy as np

from spinscout.cest.contrasts.maps import Maps
from spinscout.cest.pipeline import Spectra
from spinscout.core import results
from spinscout.lesions.detection import Detection
from spinscout.workflows.exam_steps.analysis import Analysis
from spinscout.workflows.exam_steps.quality import assess_quality, compute_b0_range, count_failed_voxels


def summarise_exam(spectra: Spectra, maps: Maps, detection: Detection | None, analysis: Analysis) -> dict[str, Any]:
    """Return the summary's keys that describe the exam and its result, apart from its regions."""
    quality = assess_quality(spectra, maps)
    summary = _summarise_corrections(spectra) | {
        "maps": {name: parameter_map.unit for name, parameter_map in analysis.maps.items()},
        "map_quality": {
            name: {"failed_share": item.failed_fraction, "standard_error": item.standard_error}
            for name, item in maps.quality.items()
        },
        "left_out": analysis.omitted,
        "pools": maps.pool_names,
        "quality": {
            key: {"label": metric.label, "value": metric.value, "text": metric.text, "doubt": metric.warning}
            for key, metric in quality.items()
        },
        "notes": [diagnostic.message for diagnostic in analysis.diagnostics],
        "diagnostics": [asdict(diagnostic) for diagnostic in analysis.diagnostics],
    }
    if detection:
        summary["detection"] = _summarise_detection(detection)
    return summary


def _summarise_corrections(spectra: Spectra) -> dict[str, Any]:
    aligned = spectra.aligned
    stack = aligned.stack
    offsets_ppm = np.unique(spectra.offsets_ppm.round(2))
    denoising: dict[str, object] = {"method": stack.prior_denoising or spectra.denoise}
    if statistics := spectra.denoising_statistics:
        denoising["rank"] = statistics.rank
        denoising["noise_removed"] = statistics.noise_removed
        denoising["residual_structure"] = statistics.residual_structure
    return {
        "mask": aligned.mask_kind,
        "mask_voxels": spectra.mask.sum(),
        "failed_voxels": count_failed_voxels(spectra),
        "b1_ut": [power.b1_ut for power in spectra.corrected.powers],
        "protocol": {
            "field_t": stack.saturation.field_t,
            "saturation_s": stack.saturation.time_s,
            "duty_cycle": stack.saturation.duty_cycle,
            "pulse_count": stack.saturation.pulse_count,
            "offsets": len(offsets_ppm),
            "range_ppm": offsets_ppm[[0, -1]],
        },
        "simulated": aligned.metadata.is_simulated,
        "normalisation": stack.normalisation,
        "relative": stack.relative,
        "drift": np.ptp(stack.drift),
        "unsettled_frames": stack.transient_counts,
        "blank_frames": stack.blank_counts,
        "moved_frames": np.count_nonzero(stack.displacement_voxels),
        "largest_motion_voxels": stack.displacement_voxels.max(),
        "denoising": denoising,
        "b0_source": spectra.b0_correction.source,
        "b0_range_ppm": compute_b0_range(spectra),
        "has_geometry": aligned.metadata.has_geometry,
        "voxel_size_mm": aligned.mask.spacing_mm.round(4) if aligned.metadata.has_geometry else None,
        "has_orientation": aligned.metadata.has_orientation,
        "dorsal_ras": aligned.metadata.dorsal_ras,
        "registration": {
            name: {
                "outcome": registration.outcome,
                "moved_mm": registration.displacement_mm,
                "turned_degrees": registration.rotation_degrees,
                "is_checked": registration.is_checked,
                "header_affine": aligned.anatomy.moved_affines.get(name),
            }
            for name, registration in aligned.anatomy.registrations.items()
        },
    }


def _summarise_detection(detection: Detection) -> dict[str, Any]:
    return {
        "detector": detection.detector,
        "threshold": results.THRESHOLD,
        "shift_sd": detection.global_shift_sd,
        "regions": [
            {
                "voxels": region.voxel_count,
                "strength": region.strength,
                "drivers": [
                    {"offset_ppm": driver.offset_ppm, "b1_ut": driver.b1_ut, "share": driver.fraction}
                    for driver in region.drivers
                ],
            }
            for region in detection.regions
        ],
        "frame_contributions": detection.frame_contributions,
        "known_lesions": detection.used_stroke_prior,
    }
