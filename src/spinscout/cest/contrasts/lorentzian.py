"""The pools of the Lorentzian model: their bounds, their priors, and the plain least-squares fit."""

from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.contrasts import line_fitting
from spinscout.cest.series import ZSpectra
from spinscout.core.image import FloatArray

ParameterRange = tuple[float, float, float]  # initial value and mean of the prior, lower bound, upper bound

WATER = "water"
PLAIN_POOL_COUNT = 4  # the fit of the IRIS paper
LOW_FIELD_WIDTH_RATIO = 1.5  # of a narrow line's width in ppm at 3 T to that at 7 T

_MIN_BROAD_FWHM_PPM = 10
_MIN_HIGH_FIELD_T = 4.5
_MAX_LOW_POWER_UT = 1.5  # up to which the priors describe MT


@dataclass(frozen=True)
class Pool:
    """The initial values, bounds and priors of one Lorentzian line.

    Attributes:
        name: The name of the pool's maps.
        amplitude: The line's depth, as a fraction of S0.
        fwhm_ppm: The full width at half maximum.
        centre_ppm: The offset from water.
        fwhm_sd_ppm: The SD of a Gaussian prior around the initial width; infinite for none.
        centre_sd_ppm: The same for the centre.
        is_nuisance: Whether the line only keeps its signal out of the other pools, and has no maps.
    """

    name: str
    amplitude: ParameterRange
    fwhm_ppm: ParameterRange
    centre_ppm: ParameterRange
    fwhm_sd_ppm: float = np.inf
    centre_sd_ppm: float = np.inf
    is_nuisance: bool = False

    @property
    def is_broad(self) -> bool:
        """Whether the line is as wide as a semisolid's."""
        return self.fwhm_ppm[1] >= _MIN_BROAD_FWHM_PPM

    @property
    def is_background(self) -> bool:
        """Whether the pool is water or MT, which a Lorentzian difference subtracts."""
        return self.is_broad or self.name in (WATER, "mt")

    @property
    def nominal_ppm(self) -> float:
        """The offset of the Lorentzian difference: the initial centre, or the conventional offset beside a prior's."""
        return round(2 * self.centre_ppm[0]) / 2 if self.has_prior else self.centre_ppm[0]

    @property
    def has_prior(self) -> bool:
        """Whether the width or the centre has a prior."""
        return min(self.fwhm_sd_ppm, self.centre_sd_ppm) < np.inf


# The values of the CESTlabZu group at 7 T.
_PLAIN_POOLS = (
    Pool(WATER, (0.9, 0.02, 1), (1.4, 0.1, 10), (0, -1, 1)),
    Pool("mt", (0.1, 0, 1), (25, 10, 100), (0, -4, 4)),
    Pool("amide", (0.025, 0, 0.2), (0.5, 0.4, 3), (3.5, 3, 4)),
    Pool("noe", (0.02, 0, 1), (3, 1, 5), (-3.5, -4.5, -2.5)),
)
_PLAIN_LOW_FIELD_FWHM_PPM = {"amide": (2, 0.4, 12.5), "noe": (4, 1, 12.5), "mt": (60, 30, 150)}

# The priors are the line shapes of rodent brain at 7 T and about 1 uT. They are narrow because the model's error is
# correlated between offsets: under wider ones, a narrow line widens to absorb the broad signal around it. A solute's
# amplitude may be negative, since clipping its noise at 0 would bias the mean of a region.
_REGULARISED_POOLS = (
    Pool(WATER, (0.7, 0.02, 1.5), (1.4, 0.1, 20), (0, -1, 1)),
    Pool("mt", (0.15, -0.2, 1.5), (25, 10, 150), (-1, -4, 4), 1, 0.25),
    Pool("amide", (0.025, -0.2, 0.3), (1.3, 0.4, 5), (3.55, 3, 4), 0.1, 0.05),
    Pool("noe", (0.05, -0.2, 1), (3.5, 1, 9), (-3.4, -4.5, -2.5), 0.1, 0.2),
    Pool("guanidinium", (0.02, -0.2, 0.3), (0.8, 0.4, 5), (2, 1, 3), 0.05, 0.05),
    Pool("noe16", (0.01, -0.2, 0.3), (1.5, 0.2, 3), (-1.7, -2, -1), 0.1, 0.05),
    Pool("amine", (0.02, -0.2, 1), (2.5, 2.5, 2.5), (2.4, 2.4, 2.4)),
)
# Their names are not valid in a pool file, so they differ from those of a user's pools.
_BACKGROUND_MT = Pool("background_mt", (0.1, 0, 1), (25, 10, 150), (0, -4, 4), is_nuisance=True)
_BACKGROUND_AMINE = Pool("background_amine", (0.01, 0, 1), (4, 4, 4), (2.5, 2.5, 2.5), is_nuisance=True)
_MIN_AMINE_DISTANCE_PPM = 1.5  # a nearer solute would be confounded with the amine line
_LOW_FIELD_WIDTH_RATIOS = {"mt": 2.0, "amide": LOW_FIELD_WIDTH_RATIO, "guanidinium": LOW_FIELD_WIDTH_RATIO}


def is_low_field(field_t: float | None) -> bool:
    """Return whether the lines are wider, in ppm, than at 7 T."""
    return bool(field_t and field_t < _MIN_HIGH_FIELD_T)


def get_standard_pools(count: int, field_t: float | None = None) -> tuple[Pool, ...]:
    """Return the model that maps the first `count` of water, MT, amide, NOE, guanidinium and NOE(-1.6).

    Four pools are the plain model, without priors. Five and six are the same regularised model of seven lines, of
    which the unmapped ones are nuisance pools. Lines are wider below 4.5 T.
    """
    if count == PLAIN_POOL_COUNT:
        widths = _PLAIN_LOW_FIELD_FWHM_PPM if is_low_field(field_t) else {}
        return tuple(replace(pool, fwhm_ppm=widths.get(pool.name, pool.fwhm_ppm)) for pool in _PLAIN_POOLS)
    ratios = _LOW_FIELD_WIDTH_RATIOS if is_low_field(field_t) else {}
    return tuple(
        replace(_widen_prior(pool, ratios.get(pool.name, 1)), is_nuisance=index >= count)
        for index, pool in enumerate(_REGULARISED_POOLS)
    )


def _widen_prior(pool: Pool, ratio: float) -> Pool:
    mean_ppm, lower_ppm, upper_ppm = pool.fwhm_ppm
    return replace(
        pool, fwhm_ppm=(min(ratio * mean_ppm, upper_ppm), lower_ppm, upper_ppm), fwhm_sd_ppm=ratio * pool.fwhm_sd_ppm
    )


def adapt_to_power(pools: tuple[Pool, ...], b1_ut: float | None) -> tuple[Pool, ...]:
    """Widen the prior of MT's width for strong saturation, under which its line broadens and flattens."""
    ratio = max(1, (b1_ut or 0) / _MAX_LOW_POWER_UT)
    return tuple(
        replace(_widen_prior(pool, ratio), fwhm_sd_ppm=pool.fwhm_sd_ppm * ratio**4)
        if pool.is_broad and pool.has_prior
        else pool
        for pool in pools
    )


def add_tissue_background(pools: tuple[Pool, ...]) -> tuple[Pool, ...]:
    """Append nuisance pools for the broad signals of tissue if `pools` has no MT, which a solute would absorb."""
    if not pools or any(pool.is_background and pool.name != WATER for pool in pools):
        return pools
    distances_ppm = [abs(pool.centre_ppm[0] - _BACKGROUND_AMINE.centre_ppm[0]) for pool in pools]
    if min(distances_ppm) < _MIN_AMINE_DISTANCE_PPM:
        return (*pools, _BACKGROUND_MT)
    return (*pools, _BACKGROUND_MT, _BACKGROUND_AMINE)


def build_parameter_bounds(pools: tuple[Pool, ...], *, free_baseline: bool = False) -> FloatArray:
    """Build the (3, parameter) initial values, lower bounds and upper bounds for `line_fitting.fit_lines`."""
    ranges: list[ParameterRange] = [(1, 0.7, 2) if free_baseline else (1, 1, 1)]
    for pool in pools:
        ranges += [pool.amplitude, pool.fwhm_ppm, pool.centre_ppm]
    return np.array(ranges, float).T


def fit_pools_independently(
    spectra: ZSpectra, pools: tuple[Pool, ...], *, relative: bool = False, probes: FloatArray | None = None
) -> line_fitting.LineFit:
    """Fit by least squares, ignoring the priors. The baseline of `relative` spectra is also fitted."""
    start, lower, upper = build_parameter_bounds(pools, free_baseline=relative)
    has_free_shape = (lower < upper)[1:].reshape(-1, 3)[:, 1:].any(axis=1)
    solutes = [index for index, pool in enumerate(pools) if has_free_shape[index] and not pool.is_background]
    return line_fitting.fit_lines(
        spectra.values, spectra.offsets_ppm, start, lower, upper, restart_lines=solutes, probes=probes
    )
