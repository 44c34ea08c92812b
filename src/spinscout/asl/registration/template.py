"""MNI152 on the 64^3 grid on which scans are compared, with approximate arterial territories."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from spinscout.asl.registration import tissue_cache
from spinscout.core.image import BoolArray, FloatArray, Image, as_float32

GRID_SIZE = 64
MIN_TISSUE_FRACTION = 0.7  # above this a voxel counts as one tissue, as in ASLPrep's QEI
GREY_TO_WHITE_CBF_RATIO = 2.5  # of Dolui's structural pseudo-CBF
_CIRCLE_OF_WILLIS_MM = (0.0, -5.0, -18.0)
# A watershed is near a territory border, far from the circle of Willis, and above the skull base.
_MAX_WATERSHED_BORDER_DISTANCE_MM = 9
_MIN_WATERSHED_ARTERIAL_DISTANCE_MM = 60
_MIN_WATERSHED_Z_MM = -5


@dataclass(frozen=True, kw_only=True)
class Template:
    """The anatomy of MNI152. All arrays are on `grid`.

    Attributes:
        grid: The geometry, which is symmetric about the midline.
        positions: (x, y, z, 3) RAS coordinates in mm.
        grey: Grey-matter fraction.
        white: White-matter fraction.
        csf: CSF fraction.
        depth_mm: Signed distance to the brain surface, negative outside the brain.
        territories: Bilateral masks of the `anterior`, `middle` and `posterior` cerebral arteries.
        watershed: The mask of the distal borders between territories.
        arterial_distance_mm: Euclidean distance from the circle of Willis.
    """

    grid: Image
    positions: FloatArray
    grey: FloatArray
    white: FloatArray
    csf: FloatArray
    depth_mm: FloatArray
    territories: dict[str, BoolArray]
    watershed: BoolArray
    arterial_distance_mm: FloatArray

    @property
    def brain(self) -> BoolArray:
        """The brain mask."""
        return self.depth_mm > 0

    @property
    def grey_mask(self) -> BoolArray:
        """The mask of the voxels that count as grey matter."""
        return self.grey > MIN_TISSUE_FRACTION

    @property
    def left(self) -> BoolArray:
        """The mask of the subject's left half."""
        return self.positions[..., 0] < 0

    @property
    def perfusion(self) -> FloatArray:
        """Dolui's structural pseudo-CBF."""
        return GREY_TO_WHITE_CBF_RATIO * self.grey + self.white


@cache
def load_template() -> Template:
    """Build the template from nilearn's bundled MNI152 maps. The result is cached."""
    tissues = tissue_cache.load_tissue_fractions(GRID_SIZE)
    brain_fraction, grey, white = np.moveaxis(tissues.data, 3, 0).copy()
    grid = tissues.with_data(np.zeros(tissues.grid_shape, bool))
    brain_mask = ndimage.binary_fill_holes(brain_fraction > 0.5)
    brain_fraction = np.where(ndimage.binary_erosion(brain_mask), 1, brain_fraction)

    def compute_depth_mm(mask: BoolArray) -> FloatArray:
        return as_float32(ndimage.distance_transform_edt(mask, grid.spacing_mm))

    positions = as_float32(grid.to_ras(np.moveaxis(np.indices(grid.grid_shape), 0, -1)))
    territories = _approximate_territories(positions)
    arterial_distance_mm = np.linalg.norm(positions - as_float32(_CIRCLE_OF_WILLIS_MM), axis=-1)
    border_distance_mm = sum(compute_depth_mm(mask) for mask in territories.values())
    watershed = (
        (border_distance_mm < _MAX_WATERSHED_BORDER_DISTANCE_MM)
        & (arterial_distance_mm > _MIN_WATERSHED_ARTERIAL_DISTANCE_MM)
        & (positions[..., 2] > _MIN_WATERSHED_Z_MM)
    )
    return Template(
        grid=grid,
        positions=positions,
        grey=grey,
        white=white,
        csf=as_float32(np.clip(brain_fraction - grey - white, 0, 1)),
        depth_mm=compute_depth_mm(brain_mask) - compute_depth_mm(~brain_mask),
        territories=territories,
        watershed=watershed,
        arterial_distance_mm=arterial_distance_mm,
    )


def _approximate_territories(positions: FloatArray) -> dict[str, BoolArray]:
    """Bound the territories by planes in MNI mm, within 1-2 cm of the textbook borders. No atlas can be bundled."""
    x, y, z = np.moveaxis(positions, -1, 0)
    x = np.abs(x)
    occipital = (y < -62 - 0.6 * np.maximum(x - 22, 0)) & (z < 42)
    infratentorial = (y < -32) & (z < -18) | (x < 18) & (y < -12) & (z < -10)
    medial = (x < 38 - np.maximum(z, 0)) & (y < -16) & (z < 16)
    posterior = occipital | infratentorial | medial
    anterior = ~posterior & (x < 17 + 0.25 * np.maximum(z - 30, 0)) & ((z > 18) | (y > 18))
    return {"anterior": anterior, "middle": ~anterior & ~posterior, "posterior": posterior}
