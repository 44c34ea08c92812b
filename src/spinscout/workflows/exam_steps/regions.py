"""The regions of one exam, and the tables of their map values and spectra.

All is computed from the images of the result, so that a corrected lesion needs no refitting.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spinscout.anatomy import regions
from spinscout.cest.companions import CompanionImage, resample_mask
from spinscout.core import exam_result, results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.exam_result import ExamResult, LesionSource
from spinscout.core.image import BoolArray, FloatArray
from spinscout.io.tables.writing import escape_formula, unguarded
from spinscout.workflows.exam_steps.region_inputs import RegionInputs, apply_registration, select_labels

Regions = dict[str, BoolArray]  # (voxel,) flags for the mask's voxels, by region name

_UNTABULATED_MAPS = ("fit_at_bound",)  # a bit field has no mean
_LESION_KEYS = ("lesion_voxels", "lesion_mm3", "lesion_score", "lesion_source")
_NO_CONTRALATERAL = Diagnostic(
    "no-contralateral-region",
    "warning",
    "There is no contralateral region: the mask shows no midline, or left and right are unknown.",
)
_LESION_GIVEN_CODE = "lesion-given"


@dataclass(frozen=True)
class RegionTables:
    """The contents of regions.csv (`maps`) and region_spectra.csv (`spectra`)."""

    maps: pd.DataFrame
    spectra: pd.DataFrame


def analyse_regions(result: ExamResult, inputs: RegionInputs) -> tuple[ExamResult, RegionTables]:
    """Define an exam's regions and measure them.

    Returns:
        `result` with its lesion image and the summary's keys on regions replaced, and the tables.
    """
    mask = result.mask
    selections = {exam_result.MASK: np.ones(mask.data.sum(), bool)} | select_labels(inputs, result)
    images = {name: image for name, image in result.images.items() if name != results.LESION}
    summary = {key: value for key, value in result.summary.items() if key not in _LESION_KEYS}
    diagnostics: list[Diagnostic] = []
    lesion, source = _define_lesion(result, inputs.lesion)
    if lesion is not None:
        images[results.LESION] = mask.with_data(lesion & mask.data)
        selections |= select_with_contralateral(exam_result.LESION, lesion, result)
        selections |= _select_adc_mismatch(selections[exam_result.LESION], result)
        summary |= _summarise_lesion(selections[exam_result.LESION], result) | {"lesion_source": source}
        if inputs.lesion:
            diagnostics.append(_describe_given_lesion(lesion, inputs.lesion, result))
        if selections[exam_result.LESION].any() and exam_result.CONTRALATERAL not in selections:
            diagnostics.append(_NO_CONTRALATERAL)
    summary["volumes_mm3"] = {name: selection.sum() * result.voxel_mm3 for name, selection in selections.items()}
    summary |= _replace_region_diagnostics(summary, diagnostics)
    updated = replace(result, summary=results.to_json_value(summary), images=images)
    return updated, measure_regions(updated, selections)


def _define_lesion(result: ExamResult, given: CompanionImage | None) -> tuple[BoolArray | None, LesionSource]:
    is_scored = results.ANOMALY in result.images
    if given is None:
        return (_get_detected_lesion(result) if is_scored else None), LesionSource.DETECTED
    lesion = resample_mask(apply_registration(given, result), result.mask, allow_empty=True)
    return lesion, LesionSource.EDITED if is_scored else LesionSource.SUPPLIED


def _get_detected_lesion(result: ExamResult) -> BoolArray:
    return np.asarray(result.images[results.ANOMALY].data > results.THRESHOLD)


def select_with_contralateral(name: str, region: BoolArray, result: ExamResult) -> Regions:
    """Return the (x, y, slice) `region` within the mask under `name`, and its reflection if the mask has a midline."""
    mask = result.mask
    region = region & mask.data
    selections = {name: region[mask.data]}
    if region.any() and result.summary["has_orientation"]:
        contralateral = regions.find_contralateral_region(region, mask)
        if contralateral is not None:
            selections[exam_result.CONTRALATERAL_BY_REGION[name]] = contralateral[mask.data]
    return selections


def _select_adc_mismatch(lesion: BoolArray, result: ExamResult) -> Regions:
    if results.ADC not in result.images:
        return {}
    adc = result.sample_values(results.ADC)[:, 0]
    return regions.compute_adc_mismatch(lesion, adc) if np.isfinite(adc).any() else {}


def _summarise_lesion(lesion: BoolArray, result: ExamResult) -> dict[str, Any]:
    score = np.nan
    if results.ANOMALY in result.images:
        score = regions.compute_region_statistics(result.sample_values(results.ANOMALY)[lesion, 0]).mean
    return {"lesion_voxels": lesion.sum(), "lesion_mm3": lesion.sum() * result.voxel_mm3, "lesion_score": score}


def _describe_given_lesion(lesion: BoolArray, given: CompanionImage, result: ExamResult) -> Diagnostic:
    mask = result.mask.data
    message = f"The lesion is the supplied mask {Path(given.source).name}."
    if results.ANOMALY in result.images:
        detected = _get_detected_lesion(result)
        message = (
            f"The lesion was edited: {(lesion & mask & ~detected).sum()} voxels were added to the "
            f"{detected.sum()} detected ones, and {(detected & ~lesion).sum()} removed."
        )
    if outside_count := (lesion & ~mask).sum():
        message += f" {outside_count} of its voxels are outside the mask, and are not counted."
    return Diagnostic(_LESION_GIVEN_CODE, "warning" if outside_count else "info", message)


def _replace_region_diagnostics(summary: dict[str, Any], diagnostics: list[Diagnostic]) -> dict[str, Any]:
    """Return the summary's `notes` and `diagnostics` with `diagnostics` instead of those of a previous analysis."""
    previous = summary.get("diagnostics", [])
    outdated = {item["message"] for item in previous if item["code"] in (_LESION_GIVEN_CODE, _NO_CONTRALATERAL.code)}
    outdated.add(_NO_CONTRALATERAL.message)
    return {
        "notes": [note for note in summary["notes"] if note not in outdated] + [item.message for item in diagnostics],
        "diagnostics": [item for item in previous if item["message"] not in outdated] + list(map(asdict, diagnostics)),
    }


def measure_regions(result: ExamResult, selections: Regions) -> RegionTables:
    """Tabulate the maps and the spectra of `result` in each of `selections`."""
    map_names = [name for name in result.summary["maps"] if name not in _UNTABULATED_MAPS]
    map_table = pd.DataFrame(iterate_map_rows(result, selections, map_names), columns=list(results.REGION_COLUMNS))
    return RegionTables(map_table, _build_spectrum_table(result, selections))


def iterate_map_rows(result: ExamResult, selections: Regions, map_names: list[str]) -> Iterator[dict[str, Any]]:
    """Yield a row of regions.csv for each region, map and power."""
    maps = {name: _sample_unbiased_values(result, name) for name in map_names}
    for region_name, selection in selections.items():
        for map_name, values in maps.items():
            powers = [None] if map_name in exam_result.POWER_INDEPENDENT_MAPS else result.summary["b1_ut"]
            for b1_ut, power_values in zip(powers, values.T, strict=True):
                yield {
                    "region": region_name,
                    "voxels": int(selection.sum()),
                    "volume_mm3": selection.sum() * result.voxel_mm3,
                    "map": map_name,
                    "b1_ut": b1_ut,
                    "unit": result.summary["maps"][map_name],
                    **asdict(regions.compute_region_statistics(power_values[selection])),
                }


def _sample_unbiased_values(result: ExamResult, name: str) -> FloatArray:
    """Return a map's (voxel, power) values from the spectra before denoising, where the result has them."""
    measured_name = f"{results.MEASURED}_{name}"
    return result.sample_values(measured_name if measured_name in result.images else name)


def _compute_pool_lines(result: ExamResult) -> dict[str, FloatArray]:
    """Return the (voxel, frame) depth of each fitted pool's line, by column name."""
    power_indices = np.unique(np.nan_to_num(result.b1_ut), return_inverse=True)[1]
    lines: dict[str, FloatArray] = {}
    for pool in result.summary["pools"]:
        names = (pool, f"{pool}_fwhm", f"{pool}_centre", "fit_baseline")
        if all(name in result.images for name in names):
            amplitude, fwhm_ppm, centre_ppm, baseline = (result.sample_values(name)[:, power_indices] for name in names)
            scale = 1 if result.summary["relative"] else baseline
            line = scale * amplitude / (1 + (2 * (result.offsets_ppm - centre_ppm) / fwhm_ppm) ** 2)
            lines[exam_result.LINE_COLUMN_PREFIX + pool] = line
    return lines


def _build_spectrum_table(result: ExamResult, selections: Regions) -> pd.DataFrame:
    series = {name: result.sample_values(name) for name in results.SERIES if name in result.images}
    series |= _compute_pool_lines(result)
    tables = [
        pd.DataFrame(
            {"region": region_name, "b1_ut": result.b1_ut, "offset_ppm": result.offsets_ppm}
            | {name: regions.compute_mean_spectrum(values[selection]) for name, values in series.items()}
        )
        for region_name, selection in selections.items()
        if selection.any()
    ]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["region"])
    contributions = result.summary.get("detection", {}).get("frame_contributions")
    is_lesion = table["region"] == exam_result.LESION
    if contributions and is_lesion.any() and exam_result.get_lesion_source(result.summary) is LesionSource.DETECTED:
        table.loc[is_lesion, exam_result.SCORE_FRACTION_COLUMN] = np.array(contributions, float)
    return table


def write_region_tables(directory: Path, tables: RegionTables) -> None:
    """Write regions.csv and region_spectra.csv."""
    for name, table in ((results.REGIONS, tables.maps), (results.REGION_SPECTRA, tables.spectra)):
        escaped = table.assign(region=table["region"].map(escape_formula))
        escaped.to_csv(directory / name, index=False, float_format="%.6g")


def read_map_table(directory: Path) -> pd.DataFrame:
    """Read a result's regions.csv."""
    return pd.read_csv(directory / results.REGIONS, converters={"region": unguarded, "map": str, "unit": str})


def read_region_tables(directory: Path) -> RegionTables:
    """Read the tables that `write_region_tables` wrote."""
    spectra = pd.read_csv(directory / results.REGION_SPECTRA, converters={"region": unguarded})
    return RegionTables(read_map_table(directory), spectra)
