"""The methods of one exam. Each sentence depends only on explicit keys and diagnostic codes of its summary."""

from collections.abc import Callable, Iterator
from typing import Any

from spinscout import __version__
from spinscout.core import exam_result, results
from spinscout.core.exam_result import LesionSource
from spinscout.report.methods.detection import describe_detection
from spinscout.report.methods.maps import describe_maps
from spinscout.report.methods.text import Methods, join_words, number_citations

Summary = dict[str, Any]

_DENOISING = {
    "iris": "SpinScout's adaptation of implicit regression in subspace (IRIS) [iris]: principal components above the "
    "Marchenko-Pastur edge [mppca] (at most 24) were regressed from the voxel coordinates by a network and refined by "
    "Wiener filters on similar patches, significant residual signal was restored, and the Rician floor was removed",
    "iris-paper": "implicit regression in subspace (IRIS) [iris], with rank 4 and 3,000 steps",
    "mppca": "Marchenko-Pastur PCA [mppca] in overlapping windows",
    "mlsvd": "multilinear singular value decomposition [mlsvd], with ranks from the noise level",
    "svd": "singular value decomposition, truncated at the Marchenko-Pastur edge [mppca]",
}
_MASKS = {"user": "a supplied mask", "brain": "an automatic brain mask", "tissue": "all tissue"}
_B0_SOURCES = {
    "WASSR": "WASSR [WASSR] (maximum symmetry)",
    "WASABI": "WASABI [WASABI]",
    "the given map": "a supplied map",
    "the spectrum's water line": "a Lorentzian fit of the spectrum's water line",
}
_DIAGNOSTIC_SENTENCES = {
    "already-denoised": "That denoising was done before the series were read, so no undenoised values exist.",
    "b0-map-shifted": "The B0 map was shifted to the spectra's water line, because the field had drifted.",
    "offsets-recentred": "The offsets were recentred on water by a multiple of 0.5 ppm.",
}
_LESION_SOURCES = {
    LesionSource.DETECTED: "The lesion was the voxels with a score above 1.",
    LesionSource.EDITED: "The detected lesion was replaced by a manually corrected mask.",
    LesionSource.SUPPLIED: "The lesion was a supplied mask.",
}


def describe_conditions(exam: Summary) -> str:
    """Describe the field and the saturation time, omitting unknown values."""
    field_t = exam["protocol"]["field_t"]
    saturation_s = exam["protocol"]["saturation_s"]
    duty_cycle = exam["protocol"].get("duty_cycle")
    parts = (
        field_t and f"{field_t:.3g} T",
        saturation_s and f"{saturation_s:.3g} s of saturation",
        duty_cycle and duty_cycle < 1 and f"a duty cycle of {duty_cycle:.0%}",
    )
    return ", ".join(filter(None, parts))


def describe_protocol(exam: Summary) -> str:
    """Describe the field, saturation and offsets in an exam's summary, omitting unknown values."""
    powers = join_words(f"{b1_ut:.3g}" for b1_ut in exam["b1_ut"]) + " µT" if all(exam["b1_ut"]) else ""
    min_ppm, max_ppm = exam["protocol"]["range_ppm"]
    offsets = f"{exam['protocol']['offsets']} offsets from {min_ppm:.3g} to {max_ppm:.3g} ppm"
    return ", ".join(filter(None, (describe_conditions(exam), powers, offsets)))


def _get_codes(exam: Summary) -> set[str]:
    """Return the codes of the diagnostics. A summary of version 0.2.0 has none."""
    return {diagnostic["code"] for diagnostic in exam.get("diagnostics", ())}


def _is_measured(exam: Summary, metric: str) -> bool:
    return exam["quality"].get(metric, {}).get("value") is not None


def _describe_normalisation(exam: Summary) -> str:
    if exam["normalisation"] == "already normalised":
        return "The Z-spectra were supplied normalised."
    if exam["relative"]:
        return "Without an S0, the spectra were divided by their outermost frames, so all values are relative."
    source = "a separate S0 scan" if "m0" in exam["scans"] else "the scans' own reference frames"
    return f"Z was the signal divided by {source}, and repeated offsets were averaged."


def describe_corrections(exam: Summary) -> Iterator[str]:
    """Yield the sentences on the protocol and on the steps up to the corrected spectra."""
    yield f"The protocol was {describe_protocol(exam)}."
    if voxel_size_mm := exam.get("voxel_size_mm"):
        yield f"Voxels measured {' \N{MULTIPLICATION SIGN} '.join(f'{size:.3g}' for size in voxel_size_mm)} mm."
    if any(exam["blank_frames"].values()):
        yield "Blank frames were excluded."
    if any(exam["unsettled_frames"].values()):
        yield "Up to three leading frames that were over 3% too bright, before the steady state, were excluded."
    if _is_measured(exam, "motion_voxels"):
        yield "Frames that had moved by over 0.25 voxels were realigned rigidly."
    else:
        yield "Motion was not corrected."
    yield f"The analysis covered {_MASKS[exam['mask']]}."
    method = exam["denoising"]["method"]
    if method == "none":
        yield "The series were not denoised."
    else:
        yield f"The series were denoised, with all powers together, by {_DENOISING.get(method, method)}."
    yield _describe_normalisation(exam)
    if _is_measured(exam, "drift"):
        yield "Signal drift was interpolated linearly between reference frames."
    source = exam["b0_source"]
    if source == "none":
        yield "B0 was not corrected."
    else:
        yield f"B0 was measured by {_B0_SOURCES.get(source, source)}."
        yield "Each voxel's spectrum was shifted by cubic spline interpolation, without extrapolation."
    codes = _get_codes(exam)
    yield from (sentence for code, sentence in _DIAGNOSTIC_SENTENCES.items() if code in codes)
    if "b1-corrected" in codes:
        yield "B1 was corrected by interpolation between the powers [b1]."
    elif "diagnostics" in exam or results.B1 not in exam["maps"]:
        yield "B1 was not corrected."
    if scans := [name.upper() for name in exam["registration"]]:
        yield (
            f"{join_words(scans)} images were registered rigidly to the CEST by mutual information [mattes]; the "
            "scanner's geometry was kept unless a translation raised it by 7% or a rotation by 2.5%."
        )


def describe_regions(exam: Summary) -> Iterator[str]:
    """Yield the sentences on the definition of the regions and of their values."""
    if source := exam_result.get_lesion_source(exam):
        yield _LESION_SOURCES[source]
        if source is not LesionSource.DETECTED:
            yield "A CEST voxel belonged to that mask if the linearly interpolated mask reached 0.5 at its centre."
        if results.ANOMALY in exam["maps"]:
            yield "The lesion's score was the mean anomaly score in it."
        if exam["has_orientation"]:
            yield (
                "A contralateral region was the reflection of a region across the mask's plane of symmetry (within 30 "
                "degrees of the sagittal plane), without the region itself."
            )
    if exam_result.LOW_ADC in exam["volumes_mm3"]:
        yield "The CEST/ADC mismatch was the lesion outside the voxels with an ADC under 0.53 µm²/ms [adc]."
    if set(exam["volumes_mm3"]) - set(exam_result.RESERVED_REGIONS):
        yield "Labels were resampled to the CEST grid by nearest neighbour."
    yield "A region's value was the mean over its voxels within the mask that had a value, at each power separately."
    if "map_quality" in exam and exam["denoising"]["method"] != "none" and "already-denoised" not in _get_codes(exam):
        yield "These means were of maps from the spectra without denoising, since denoising biases a region's mean."


PARAGRAPH_WRITERS: tuple[Callable[[Summary], Iterator[str]], ...] = (
    describe_corrections,
    describe_maps,
    describe_detection,
    describe_regions,
)


def compose_exam_methods(exam: Summary) -> Methods:
    """Return the methods of one exam, from its summary."""
    paragraphs = [list(describe(exam)) for describe in PARAGRAPH_WRITERS]
    noun = "simulated exam" if exam["simulated"] else "exam"
    version = exam.get("spinscout_version", __version__)
    paragraphs[0].insert(0, f"SpinScout {version} processed the {noun}, with the seed {exam['settings']['seed']}.")
    return number_citations(paragraphs)
