"""From an exam's corrected spectra to the images of its result."""

from collections.abc import Mapping
from dataclasses import dataclass

from spinscout.cest.contrasts.maps import Map, Maps
from spinscout.cest.pipeline import Spectra
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import Image
from spinscout.lesions.detection import Detection


@dataclass(frozen=True)
class Analysis:
    """The part of an exam's result that does not depend on its regions.

    Attributes:
        images: Every image but the lesion, by result name.
        maps: The quantitative maps among them, including the anomaly score.
        omitted: The cause for each map that is missing.
        diagnostics: The findings of every step.
    """

    images: dict[str, Image]
    maps: Mapping[str, Map]
    omitted: Mapping[str, str]
    diagnostics: tuple[Diagnostic, ...]


def analyse_exam(spectra: Spectra, maps: Maps, detection: Detection | None) -> Analysis:
    """Collect the images of a result."""
    aligned = spectra.aligned
    images = {results.MASK: aligned.mask, results.S0: spectra.s0, **aligned.anatomy.images, **maps.measured_images}
    series = {results.ZSPECTRUM: spectra.values, results.MEASURED: spectra.measured.values}
    if maps.fitted is not None:
        series[results.FITTED] = maps.fitted
    # The maps on the CEST grid come first in the tables, and those on other grids last.
    cest_maps = {name: parameter_map for name, parameter_map in maps.items() if name not in images}
    omitted = dict(maps.omitted)
    diagnostics = spectra.diagnostics
    if detection:
        series[results.EXPECTED] = detection.expected
        scores = detection.score[spectra.mask]
        cest_maps[results.ANOMALY] = Map.from_values(scores, "multiple of the threshold", spectra)
        diagnostics += detection.diagnostics
    else:
        omitted[results.ANOMALY] = "it needs --model or --healthy"
    return Analysis(
        images=images | {name: spectra.create_image(values) for name, values in series.items()} | cest_maps,
        maps=cest_maps | dict(maps),
        omitted=omitted,
        diagnostics=diagnostics,
    )
