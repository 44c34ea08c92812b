"""How each map is titled, scaled and coloured in figures."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap

from spinscout.core import results
from spinscout.core.image import FloatArray

SCORE_COLOURMAP = LinearSegmentedColormap.from_list("heat", results.HEAT_COLOURS)
OVERLAY_MAP_NAMES = (results.ANOMALY, "mtrasym", "amide", results.B0)  # an overview shows the first that exists
# The Okabe-Ito palette, which is distinguishable with colour blindness.
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")

_WINDOW_QUANTILES = (0.02, 0.98)
_TITLES = {
    results.T2W: "T2W",
    results.DWI: "DWI",
    results.S0: "S0",
    results.ANOMALY: "Anomaly score",
    results.B0: "B0",
    results.B1: "B1",
    results.ADC: "ADC",
    results.T1MAP: "T1",
    results.T2MAP: "T2",
    "mtrasym": "MTRasym",
    "apt": "APT",
    "water": "Water",
    "mt": "MT",
    "amide": "Amide",
    "noe": "NOE",
    "guanidinium": "Guanidinium",
    "amine": "Amine",
    "noe16": "NOE(-1.6)",
    "plof_amide": "PLOF, amide",
    "plof_guanidinium": "PLOF, guanidinium",
    "mtrrex_amide": "MTRrex, amide",
    "arex_amide": "AREX, amide",
}
# For each stored unit, the factor and the unit of figures and reports.
_DISPLAY_UNITS = {
    "fraction of S0": (100, "% of S0"),
    "relative to far offsets": (100, "% of far offsets"),
    "fraction of the nominal power": (100, "% of nominal"),
    "dimensionless": (100, "%"),
    "1/s": (100, "%/s"),
    "mm2/s": (1000, "µm²/ms"),
    "multiple of the threshold": (1, "\N{MULTIPLICATION SIGN} threshold"),
    "mm3": (1, "mm³"),
}
_NEUTRAL_VALUES = {results.B0: 0, results.B1: 100}  # in display units; the centre of a diverging colour map
_COLOURMAP_NAMES = {results.ADC: "cividis", results.T1MAP: "magma", results.T2MAP: "magma", "fit_residual": "inferno"}


@dataclass(frozen=True)
class ColourScale:
    """A colour map, the values at its ends, and their unit."""

    colourmap: Colormap
    limits: tuple[float, float]
    unit: str

    def compute_colours(self, values: FloatArray) -> FloatArray:
        """Return the (..., 3) RGB colours of `values`."""
        lower, upper = self.limits
        return np.asarray(self.colourmap((values - lower) / (upper - lower))[..., :3])


def get_map_title(name: str) -> str:
    """Return the display title of a result image."""
    return _TITLES.get(name, name.replace("_", " ").replace("mtrasym", "MTRasym").replace("fit ", "Fit "))


def get_image_title(name: str, summary: dict[str, Any]) -> str:
    """Return the title of an image of one exam. Without a measured S0, `s0` contains the outermost frames."""
    lacks_s0 = summary["relative"] or summary["normalisation"] == "already normalised"
    return "Outermost frames" if name == results.S0 and lacks_s0 else get_map_title(name)


def is_reported_map(name: str) -> bool:
    """Return whether reports show a map. Of the maps derived from a pool, they show only a few."""
    return "_" not in name or name in _TITLES or (name.startswith("mtrasym_") and name.endswith("ppm"))


def is_tissue_map(name: str) -> bool:
    """Return whether a study compares a map: it is reported, and describes the tissue and not the scanner."""
    return is_reported_map(name) and name not in (results.B0, results.B1, results.ANOMALY, "water")


def get_display_unit(unit: str) -> tuple[float, str]:
    """Return the factor from a stored unit to the unit of figures, and the latter's name."""
    return _DISPLAY_UNITS.get(unit, (1, unit))


def compute_window(values: FloatArray) -> tuple[float, float]:
    """Return the 2nd and 98th percentiles of the finite `values`, or 0 and 1 if there are none."""
    finite = values[np.isfinite(values)]
    lower, upper = np.quantile(finite, _WINDOW_QUANTILES) if len(finite) else (0, 1)
    return float(lower), float(upper)


def create_colour_scale(name: str, window: tuple[float, float], unit: str) -> ColourScale:
    """Return the scale of the map `name` that covers `window`, which is in the display unit `unit`."""
    if name == results.ANOMALY:
        return ColourScale(SCORE_COLOURMAP, (results.THRESHOLD, results.MAX_DISPLAYED_SCORE), unit)
    lower, upper = window
    if np.isclose(lower, upper):  # a uniform phantom
        padding = 0.05 * abs(upper) + 0.01
        lower, upper = lower - padding, upper + padding
    neutral = 0 if name.startswith("mtrasym") and lower < 0 < upper else _NEUTRAL_VALUES.get(name)
    if neutral is None:
        return ColourScale(colormaps[_COLOURMAP_NAMES.get(name, "viridis")], (lower, upper), unit)
    half_width = max(upper - neutral, neutral - lower)
    return ColourScale(colormaps["RdBu_r"], (neutral - half_width, neutral + half_width), unit)


def create_grey_scale(values: FloatArray, unit: str) -> ColourScale:
    """Return a grey scale on which the median of `values` is at least mid-grey, however bright the CSF is."""
    lower, upper = compute_window(values)
    if np.isfinite(values).any():
        lower = min(lower, 2 * float(np.nanmedian(values)) - upper)
    return replace(create_colour_scale("", (lower, upper), unit), colourmap=colormaps["gray"])


def get_line_colour(index: int) -> str:
    """Return the colour of the curve at `index`."""
    return LINE_COLOURS[index % len(LINE_COLOURS)]
