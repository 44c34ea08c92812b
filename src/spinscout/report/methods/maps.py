"""The sentences on the fit of the spectra and on the definition of each map."""

from collections.abc import Iterator
from typing import Any

from spinscout.core import results
from spinscout.report.map_styles import get_map_title
from spinscout.report.methods.text import join_words

# By the beginning of the names of the maps that they apply to.
_DEFINITIONS = {
    "mtrasym": "MTRasym [mtrasym] was Z(-offset) - Z(offset), at 3.5 ppm unless its name gives another offset.",
    "apt": "APT was the mean of Z(3 ppm) and Z(4 ppm), minus Z(3.5 ppm) [apt].",
    "plof_": "For PLOF [plof], 1/Z from 1 to 5 ppm was fitted linearly with direct saturation, a quadratic background "
    "and Lorentzian peaks of fixed shape for amide (3.55 ppm) and guanidinium (2 ppm).",
    "ld_": "A Lorentzian difference was the fitted water and MT background minus Z, at a pool's nominal offset.",
    "mtrrex_": "MTRrex [inverse] was 1/Z - 1/(Z + A), with a pool's amplitude A and the fitted Z at its centre.",
    "arex_": "AREX [inverse] was MTRrex divided by T1.",
    results.ADC: "ADC was fitted mono-exponentially to the geometric mean over diffusion directions.",
    results.T1MAP: "T1 was a supplied map, or a saturation-recovery fit where a series was given.",
    results.T2MAP: "T2 was a supplied map, or a mono-exponential fit without the first of six or more echoes.",
}


def describe_maps(exam: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences for the maps in an exam's summary."""
    if "fit_residual" in exam["maps"]:
        yield from _describe_fit(exam)
    for prefix, sentence in _DEFINITIONS.items():
        if any(name.startswith(prefix) for name in exam["maps"]):
            yield sentence
    if "map_quality" in exam:
        yield (
            "A voxel had no value in a map whose offsets were not sampled there, or whose line ended at a bound, was "
            "confounded with another or did not fit."
        )


def _describe_fit(exam: dict[str, Any]) -> Iterator[str]:
    pools = exam.get("pool_parameters")
    if not pools:  # a summary of version 0.2.0
        yield f"Lorentzian lines [fit] were fitted in each voxel for {join_words(map(get_map_title, exam['pools']))}."
        return
    has_priors = any(pool.get("fwhm_sd_ppm") is not None for pool in pools)
    estimator = "maximum a posteriori estimation with Gaussian priors" if has_priors else "bounded least squares"
    scale = " and a scale factor for S0" if has_priors or exam["relative"] else ""
    yield f"Each voxel's spectrum was fitted with a sum of Lorentzian lines [fit]{scale}, by {estimator}."
    notation = "start ± prior SD" if has_priors else "start"
    lines = "; ".join(
        f"{get_map_title(pool['name'])} at {_format_parameter(pool, 'centre')}, {_format_parameter(pool, 'fwhm')} wide"
        for pool in pools
    )
    yield f"Their centres and full widths in ppm, as {notation} (bounds), were: {lines}."
    if has_priors and any((b1_ut or 0) > 1 for b1_ut in exam["b1_ut"]):
        yield "The prior of MT's width grew with the power under strong saturation."
    yield "A pool's map was its amplitude; a pool that the offsets did not determine was omitted."


def _format_parameter(pool: dict[str, Any], name: str) -> str:
    start, lower, upper = pool[f"{name}_ppm"]
    if lower == upper:
        return f"{start:g} (fixed)"
    prior_sd = pool.get(f"{name}_sd_ppm")
    return f"{start:g}{'' if prior_sd is None else f' ± {prior_sd:g}'} ({lower:g} to {upper:g})"
