"""Text descriptions of JSON summaries, shared by the panels, the CLI modules and the command. Standard library only."""

from collections.abc import Iterable, Sequence
from typing import Any

from spinscout import asl_results
from spinscout.core.results import ERROR, REFERENCE_OFFSET_PPM, SUBJECT, TIMEPOINT

Row = dict[str, Any]

_SCORING_BASES = {"limits": "the absolute limits", "cohort": "its cohort", "model": "the reference"}
_SCAN_PARAMETER_TEMPLATES = {"b_values": "b {} s/mm2", "repetition_times_ms": "TR {} ms", "echo_times_ms": "TE {} ms"}


def format_notes(notes: Iterable[str]) -> list[str]:
    """Return one line per note."""
    return [f"Note: {note}" for note in notes]


def format_exam_label(row: Row) -> str:
    """Return the subject and the time point of a study's row."""
    return ", ".join(filter(None, (row[SUBJECT], row[TIMEPOINT])))


def describe_scan(scan: dict[str, Any]) -> str:
    """Return the acquisition parameters of a scan in the summary of `info`, or why it is unreadable."""
    if "problem" in scan:
        return str(scan["problem"])
    parts = []
    if "OffsetsPpm" in scan:
        offsets = [offset for offset in scan["OffsetsPpm"] if abs(offset) < REFERENCE_OFFSET_PPM] or scan["OffsetsPpm"]
        origin = f"from {scan['offset_origin']} in {scan['offset_unit']}"
        parts.append(f"{len(set(offsets))} offsets, {_format_range(offsets)} ppm, {origin}")
        parts.append(f"{scan['reference_frames']} reference frames")
    if b1_ut := scan.get("SaturationB1uT"):
        powers = b1_ut if isinstance(b1_ut, list) else [b1_ut]
        nonzero_powers = [power for power in powers if power]
        parts.append(f"{_format_range(nonzero_powers or [0])} uT")
    if "SaturationTimeS" in scan:
        parts.append(f"{scan['SaturationTimeS']:g} s")
    for key, template in _SCAN_PARAMETER_TEMPLATES.items():
        if key in scan:
            parts.append(template.format(_format_range(scan[key])))
    return "; ".join(parts)


def describe_exam(summary: dict[str, Any]) -> list[str]:
    """Return the lines that state how `cest` processed an exam."""
    return [
        f"Mask: {summary['mask']}, {summary['mask_voxels']} voxels. Normalisation: {summary['normalisation']}.",
        f"B0: {summary['b0_source']}. Denoising: {summary['denoising']['method']} on {summary['device']}.",
        *format_notes(summary["notes"]),
        *(f"Omitted {name}: {cause}." for name, cause in summary["left_out"].items()),
    ]


def format_exam_summary(summary: dict[str, Any]) -> list[str]:
    """Return the console output of `cest`: the processing, the quality warnings and the lesion size."""
    lines = describe_exam(summary)
    for check in summary["quality"].values():
        if check["doubt"]:
            lines.append(f"Doubtful: {check['label']}: {check['text']} ({check['doubt']}).")
    if "lesion_voxels" in summary:
        volume = "" if summary["lesion_mm3"] is None else f", {summary['lesion_mm3']:.1f} mm3"
        lines.append(f"Lesion: {summary['lesion_voxels']} voxels{volume}.")
    return lines


def describe_training(record: dict[str, Any]) -> str:
    """Return one sentence on the summary of `train`."""
    return "Trained {detector} on {device}, on {voxels} voxels (mask: {mask}).".format(**record)


def format_training_summary(record: dict[str, Any]) -> list[str]:
    """Return the console output of `train`."""
    return [*format_notes(record["notes"]), describe_training(record)]


def describe_denoising(metrics: dict[str, Any]) -> str:
    """Return one sentence on the summary of `denoise`."""
    return (
        "{method} on {device}: rank {rank}, noise removed {noise_removed:.3g} (RMS), "
        "structure in the residual {residual_structure:.2f} (0 is white noise).".format(**metrics)
    )


def describe_study_row(row: Row) -> str:
    """Return the error or the quality warnings of a study's row, or an empty string if it has neither."""
    if row[ERROR]:
        return f"{format_exam_label(row)} failed: {row[ERROR]}"
    return f"{format_exam_label(row)} is doubtful: {row['doubtful']}" if row["doubtful"] else ""


def describe_study(summary: dict[str, Any], rows: Sequence[Row]) -> list[str]:
    """Return the count of a study's finished exams, and its notes."""
    return [f"{_format_finished_count(summary, rows)}.", *format_notes(summary["notes"])]


def format_study_summary(summary: dict[str, Any]) -> list[str]:
    """Return the console output of `study`."""
    lines = [describe_training(summary["training"])] if summary["trained"] else []
    lines += format_notes(summary["notes"])
    for row in summary["rows"]:
        if row[ERROR]:
            lines.append(f"Failed: {format_exam_label(row)}: {row[ERROR]}")
        elif row["doubtful"]:
            lines.append(f"Doubtful: {format_exam_label(row)}: {row['doubtful']}")
    lines.append(f"{_format_finished_count(summary, summary['rows'])}; this run processed {summary['processed']}.")
    return lines


def format_asl_counts(summary: dict[str, Any]) -> str:
    """Return the numbers of all, flagged and failed scans in the summary of `asl`."""
    counts = "Scans: {scans}. Flagged: {flagged}. Failed: {failed}.".format(**summary)
    return f"{counts} Not interpreted: {summary['uninterpreted']}." if summary.get("uninterpreted") else counts


def format_asl_error(row: Row) -> str:
    """Return the line for a scan that failed or could not be interpreted."""
    status = "Not interpreted" if row[asl_results.STATUS] == asl_results.UNINTERPRETED else "Failed"
    return f"{status}: {row[asl_results.ERROR]}"


def describe_asl_result(summary: dict[str, Any], rows: Sequence[Row]) -> list[str]:
    """Return the counts of an ASL result's scans and verdicts, and its notes."""
    counts = format_asl_counts(summary)
    verdicts = [row[asl_results.VERDICT] for row in rows]
    if any(verdicts):
        counts += f" Accepted: {verdicts.count(asl_results.ACCEPT)}. Rejected: {verdicts.count(asl_results.REJECT)}."
    return [counts, *format_notes(summary["notes"])]


def format_asl_summary(summary: dict[str, Any]) -> list[str]:
    """Return the lines that list all flagged and failed scans of an ASL result, followed by its counts."""
    rows = summary["rows"]
    return [
        *(f"Flagged: {row[asl_results.SCAN]}: {row[asl_results.REASONS]}" for row in rows if row[asl_results.REASONS]),
        *(format_asl_error(row) for row in rows if row[asl_results.ERROR]),
        *describe_asl_result(summary, rows),
    ]


def describe_asl_row(row: Row) -> list[str]:
    """Return the lines that describe one scan of an ASL result."""
    if row[asl_results.ERROR]:
        return [format_asl_error(row)]
    status = f"Flagged for {row[asl_results.REASONS]}" if row[asl_results.REASONS] else "Passes"
    basis = _SCORING_BASES.get(row[asl_results.JUDGED_BY], row[asl_results.JUDGED_BY])
    return list(filter(None, (row[asl_results.SCAN], f"{status}, scored against {basis}.", row[asl_results.NOTES])))


def describe_asl_reference(record: dict[str, Any]) -> list[str]:
    """Return the lines that describe the summary of `asl-train`."""
    lines = [f"Failed: {error}" for error in record["errors"]]
    lines += format_notes(record["notes"])
    lines += [f"{count} normal scans: {protocol}" for protocol, count in record["normal"].items()]
    if "found" in record:
        lines.append(
            "The threshold is {threshold:.2f} times the default. On the labelled scans that it was fitted to, it flags "
            "{found:.0%} of the outliers and {normal_flagged:.0%} of the normal scans.".format(**record)
        )
    return lines


def _format_range(values: Sequence[float]) -> str:
    return f"{min(values):.4g} to {max(values):.4g}" if len(set(values)) > 1 else f"{values[0]:.4g}"


def _format_finished_count(summary: dict[str, Any], rows: Sequence[Row]) -> str:
    return f"{len(rows) - summary['failed']} of {len(rows)} exams are done"
