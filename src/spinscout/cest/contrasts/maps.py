"""An exam's quantitative maps, as images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spinscout.cest.anatomical_scans import MAP_UNITS
from spinscout.cest.companions import sample_map
from spinscout.cest.contrasts.evaluation import STANDARD_ERROR_SUFFIX, Contrasts, compute_contrasts
from spinscout.cest.contrasts.lorentzian import Pool, get_standard_pools
from spinscout.cest.pipeline import Spectra
from spinscout.compute.blas import limit_blas_threads
from spinscout.core import results
from spinscout.core.image import FloatArray, Image
from spinscout.errors import InputError

STANDARD_POOL_COUNTS = (4, 5, 6)

_NO_B0_CAUSE = "it needs B0 correction: give a B0 map, a WASSR or a WASABI scan, or accept its error with --b0map none"


@dataclass(frozen=True)
class Map(Image):
    """A quantitative map. `data` and `affine` equal those of the result file of the same name.

    Attributes:
        unit: The unit of the values.
        values: The map at the mask's voxels: (voxel, power) for a contrast, otherwise (voxel,).
        measured_values: `values` computed from the spectra without denoising; None if they are the same.
    """

    unit: str
    values: FloatArray
    measured_values: FloatArray | None = None

    @property
    def region_values(self) -> FloatArray:
        """The values to average over a region. They are not denoised, because denoising blurs a small region."""
        return self.values if self.measured_values is None else self.measured_values

    @classmethod
    def from_values(
        cls, values: FloatArray, unit: str, spectra: Spectra, measured_values: FloatArray | None = None
    ) -> "Map":
        """Create a map on the CEST grid from its values at the mask's voxels."""
        image = spectra.create_image(values)
        return cls(image.data, image.affine, unit, values, measured_values)


@dataclass(frozen=True)
class MapQuality:
    """How complete and how certain a map is.

    Attributes:
        failed_fraction: The fraction of the mask's voxels without a value, over all powers.
        standard_error: The median standard error of a voxel before denoising; None if it is unknown.
    """

    failed_fraction: float
    standard_error: float | None


@dataclass(frozen=True, eq=False)
class Maps(Mapping[str, Map]):
    """An exam's maps by result name: a read-only dictionary of `Map`.

    Attributes:
        by_name: The maps.
        omitted: The cause for each map that the exam does not support.
        pool_names: The Lorentzian pools that were requested.
        fitted: (voxel, frame) spectra of the pool fit, if there is one.
        measured_images: The `measured_values` of each map, by the name of their result file.
    """

    by_name: Mapping[str, Map]
    omitted: Mapping[str, str]
    pool_names: tuple[str, ...]
    fitted: FloatArray | None
    measured_images: Mapping[str, Image]

    @property
    def quality(self) -> dict[str, MapQuality]:
        """The quality of each map that is not itself a standard error or a description of the fit."""
        return {
            name: MapQuality(float(np.isnan(parameter_map.values).mean()), self._compute_median_error(name))
            for name, parameter_map in self.by_name.items()
            if not name.endswith((STANDARD_ERROR_SUFFIX, "_fwhm", "_centre")) and not name.startswith("fit_")
        }

    def _compute_median_error(self, name: str) -> float | None:
        errors = self.by_name.get(name + STANDARD_ERROR_SUFFIX)
        return None if errors is None else float(np.nanmedian(errors.values))

    def __getitem__(self, name: str) -> Map:
        if name in self.omitted:
            raise KeyError(f"{name} is omitted: {self.omitted[name]}")
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


@limit_blas_threads
def fit_maps(
    spectra: Spectra, *, pools: int | Sequence[Pool] = 5, asymmetry_ppm: Sequence[float] = (), require_b0: bool = True
) -> Maps:
    """Compute every map that the spectra support.

    Args:
        spectra: From `correct_spectra`.
        pools: The number of standard Lorentzian pools (4, 5 or 6), or the pools themselves. An empty sequence skips
            the fit. Four is the plain fit of the IRIS paper; five and six are regularised.
        asymmetry_ppm: Offsets at which to map MTRasym besides 3.5 ppm, as `mtrasym_2ppm` and so on.
        require_b0: Whether to withhold the contrasts where B0 could not be corrected.

    Returns:
        The maps by the names of their result files. `Maps.omitted` gives the cause for each one that is missing.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> offsets_ppm = np.linspace(-6, 6, 49)
        >>> z = 1 - 0.9 / (1 + (offsets_ppm / 0.7) ** 2) - 0.04 / (1 + ((offsets_ppm - 3.5) / 0.5) ** 2)
        >>> exam = ss.Exam.from_arrays(np.tile(z, (8, 8, 1)), offsets_ppm, normalized=True)
        >>> maps = ss.fit_maps(ss.correct_spectra(exam, denoise="none"))
        >>> round(float(maps["mtrasym"].data.mean()), 3), maps["mtrasym"].unit
        (0.04, 'fraction of S0')
    """
    resolved_pools = _resolve_pools(pools, spectra.corrected.field_t)
    aligned = spectra.aligned
    anatomical_maps = {
        name: Map(image.data, image.affine, MAP_UNITS[name], sample_map(image, aligned.mask))
        for name, image in aligned.anatomy.images.items()
        if name in MAP_UNITS
    }
    t1_map = anatomical_maps.get(results.T1MAP)
    correction = spectra.b0_correction
    contrasts = compute_contrasts(
        spectra.corrected,
        spectra.measured,
        correction.errors,
        resolved_pools,
        t1_s=t1_map.values if t1_map else None,
        asymmetry_ppm=check_asymmetry_offsets(asymmetry_ppm, "asymmetry_ppm"),
    )
    if correction.water_ppm is None and require_b0:
        withheld_names = [name for name in contrasts.values if not name.endswith(STANDARD_ERROR_SUFFIX)]
        contrasts = Contrasts({}, {}, {}, {**contrasts.omitted, **dict.fromkeys(withheld_names, _NO_B0_CAUSE)}, None)
    maps = {
        name: Map.from_values(values, contrasts.units[name], spectra, contrasts.measured_values.get(name))
        for name, values in contrasts.values.items()
    }
    if correction.water_ppm is not None:
        maps[results.B0] = Map.from_values(correction.water_ppm, "ppm", spectra)
    if np.isfinite(correction.errors.b0_error_ppm).any():
        maps[results.B0 + STANDARD_ERROR_SUFFIX] = Map.from_values(correction.errors.b0_error_ppm, "ppm", spectra)
    if aligned.relative_b1 is not None:
        maps[results.B1] = Map.from_values(aligned.relative_b1, "fraction of the nominal power", spectra)
    return Maps(
        by_name=maps | anatomical_maps,
        omitted={**contrasts.omitted, **aligned.anatomy.omitted},
        pool_names=tuple(pool.name for pool in resolved_pools if not pool.is_nuisance),
        fitted=contrasts.fitted,
        measured_images={
            f"{results.MEASURED}_{name}": spectra.create_image(values)
            for name, values in contrasts.measured_values.items()
        },
    )


def check_asymmetry_offsets(offsets_ppm: Sequence[float], source: str) -> tuple[float, ...]:
    """Return the distinct offsets for MTRasym. Errors name `source`."""
    for offset_ppm in offsets_ppm:
        if not 0 < offset_ppm < results.REFERENCE_OFFSET_PPM:
            raise InputError(f"{offset_ppm:g} is out of range", "Give offsets between 0 and 50 ppm", source)
    return tuple(dict.fromkeys(map(float, offsets_ppm)))


def _resolve_pools(pools: int | Sequence[Pool], field_t: float | None) -> tuple[Pool, ...]:
    if isinstance(pools, int) and pools in STANDARD_POOL_COUNTS:
        return get_standard_pools(pools, field_t)
    if isinstance(pools, int) or not all(isinstance(pool, Pool) for pool in pools):
        raise InputError(f"{pools!r} is not a set of pools", "Give the integer 4, 5 or 6, or a list of Pool", "pools")
    return tuple(pools)
