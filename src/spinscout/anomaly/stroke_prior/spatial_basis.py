"""The patterns in which a smooth field varies over a slice whose cells are not all equally trusted."""

import numpy as np

from spinscout.anomaly.stroke_prior.slice_cells import Plane
from spinscout.core.image import FloatArray, as_float32

# Upper ends of the bands, as (2 pi / wavelength in cells) squared. One more band holds everything finer.
BAND_ENDS = (0.07, 0.13, 0.22, 0.35, 0.52, 0.8, 1.3)
BANDS = len(BAND_ENDS) + 1
_FLAT, _DECAY = 0.02, 2.5  # the field's power is (squared wave number + _FLAT) ** -_DECAY
_MARGIN_CELLS = 3


class Waves:
    """The eigenvectors of that field's covariance, from broad to fine.

    They are orthonormal under the weights, so a cell of no weight is left out exactly, and need not be filled in.
    Unlike cosines that end at the brain's rim, they do not take a gradient that runs into the rim for an edge.
    The constant, and one (cell,) pattern that is a nuisance, are in no band.
    """

    def __init__(self, plane: Plane, weights: FloatArray, nuisance: FloatArray) -> None:
        cosines, squares = plane.cosines(1.3 * BAND_ENDS[-1], _MARGIN_CELLS)
        self.weights = as_float32(weights)
        free = np.column_stack([np.ones(len(weights)), nuisance])
        root = np.linalg.cholesky((free.T * weights) @ free + 1e-9 * np.eye(2))
        self._free = as_float32(np.linalg.solve(root, free.T).T)
        self._weighted_free = self._free * self.weights[:, None]
        parts = self.centred(cosines[:, 1:]) * (squares[1:] + _FLAT) ** (-_DECAY / 2)
        powers, axes = np.linalg.eigh((parts.T * self.weights) @ parts)
        kept = powers > (BAND_ENDS[-1] + _FLAT) ** -_DECAY
        self._patterns = as_float32(parts @ (axes[:, kept] / np.sqrt(powers[kept])))
        self._weighted = self._patterns * self.weights[:, None]
        self.bands = np.digitize(powers[kept] ** (-1 / _DECAY) - _FLAT, BAND_ENDS[:-1])
        self._members = np.eye(BANDS - 1, dtype=np.float32)[self.bands]
        self.counts = np.r_[self._members.sum(axis=0), np.count_nonzero(weights > 0.05) - 2 - len(self.bands)]

    def centred(self, values: FloatArray) -> FloatArray:
        """Project the constant and the nuisance pattern out of (cell, ...) values."""
        return np.asarray(values - self._free @ (self._weighted_free.T @ values))

    def amplitudes(self, values: FloatArray) -> FloatArray:
        """From (cell, ...) values to (wave, ...)."""
        return np.asarray(self._weighted.T @ values)

    def scatters(self, values: FloatArray) -> FloatArray:
        """The (band, component, component) sums of squares of (cell, component) values."""
        amplitudes = self.amplitudes(values).astype(float)
        fine = self.centred(values) - self._patterns @ amplitudes
        broad = [amplitudes[self.bands == band] for band in range(BANDS - 1)]
        return np.stack([*(part.T @ part for part in broad), (fine.T * self.weights) @ fine])

    def energies(self, shapes: FloatArray) -> FloatArray:
        """The (shape, band) sums of squares of (shape, cell) values."""
        broad = np.square(shapes @ self._weighted) @ self._members
        total = np.square(shapes) @ self.weights - np.square(shapes @ self._weighted_free).sum(axis=1)
        return np.column_stack([broad, np.maximum(total - broad.sum(axis=1), 0)])

    def filtered(self, values: FloatArray, precisions: FloatArray) -> FloatArray:
        """(cell, component) values times the field's precision, which is a matrix for each band."""
        broad = np.einsum("wc,wcd->wd", self.amplitudes(values), (precisions - precisions[-1])[self.bands])
        return np.asarray(self.weights[:, None] * self.centred(values) @ precisions[-1] + self._weighted @ broad)

    def products(self, shapes: FloatArray, precisions: FloatArray) -> FloatArray:
        """The (shape, shape) inner products of (cell, shape) values, with one precision for each band."""
        centred, amplitudes = self.centred(shapes), self.amplitudes(shapes)
        broad = (amplitudes.T * (precisions - precisions[-1])[self.bands]) @ amplitudes
        return np.asarray(precisions[-1] * (centred.T * self.weights) @ centred + broad)
