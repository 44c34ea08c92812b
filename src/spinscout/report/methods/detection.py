"""The sentences on the anomaly score."""

from collections.abc import Iterator
from typing import Any

_REGION_SEARCH_DETECTORS = {
    "mamba": "a Mamba [mamba] auto-encoder adapted from Mamba-AE [mamba-ae]",
    "mamba-paper": "the Mamba [mamba] auto-encoder Mamba-AE [mamba-ae]",
    "mahalanobis": "the Mahalanobis distance",
    "gmm": "a Gaussian mixture",
    "autoencoder": "an auto-encoder",
}


def describe_detection(exam: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences for the detector in an exam's summary."""
    if detection := exam.get("detection"):
        yield from _describe_trained_detector(detection, has_healthy_region=bool(exam["settings"].get("healthy")))


def _describe_trained_detector(detection: dict[str, Any], *, has_healthy_region: bool) -> Iterator[str]:
    method = _REGION_SEARCH_DETECTORS.get(detection["detector"], detection["detector"])
    reference = "a healthy region of the same exam" if has_healthy_region else "healthy exams"
    yield f"Anomalies were scored from the Z-spectra alone by {method}, trained on {reference}."
    if detection["detector"] != "mamba-paper":
        stroke_test = ", or if its measured spectra showed a localised change consistent with acidosis or oedema"
        yield (
            "A connected region was marked if its residual spectra differed from those of its surroundings"
            f"{stroke_test if detection.get('known_lesions') else ''}."
        )
    yield "The score is a multiple of a threshold that was set on held-out healthy data, without any lesion's label."
