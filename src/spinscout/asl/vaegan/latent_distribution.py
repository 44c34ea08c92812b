"""The distribution of normal scans in the latent space."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf

from spinscout.core.image import FloatArray

_SUPPORT_FRACTION = 0.6  # below the normal fraction in any fold of a cohort with 30% outliers
_CONCENTRATION_STEPS = 4
_MAX_INLIER_DISTANCE_RATIO = 2.2  # to the support's median distance; readmits the normal scans outside the support


@dataclass(frozen=True)
class LatentGaussian:
    """A Gaussian with a Ledoit-Wolf covariance.

    Codes have the shape (scan, copy, latent), where the copies are a scan and optionally its left-right flip.

    Attributes:
        mean: (latent,).
        eigenvectors: (latent, latent) eigenvectors of the covariance, as columns.
        sds: (latent,) SD along each eigenvector.
    """

    mean: FloatArray
    eigenvectors: FloatArray
    sds: FloatArray

    @classmethod
    def fit(cls, codes: FloatArray) -> Self:
        """Fit to all scans."""
        samples = codes.reshape(-1, codes.shape[-1]).astype(float)
        covariance, _ = ledoit_wolf(samples)
        variances, eigenvectors = np.linalg.eigh(covariance)
        # The estimated shrinkage can be 0 for very few scans, and duplicates of one scan have no variance.
        min_variance = max(variances.mean() / len(samples), 1e-12)
        sds = np.sqrt(np.maximum(variances, min_variance))
        return cls(samples.mean(axis=0), np.ascontiguousarray(eigenvectors), sds)

    @classmethod
    def fit_robustly(cls, codes: FloatArray) -> Self:
        """Fit to the most concentrated scans and those near them (Rousseeuw and Van Driessen 1999).

        Unlike scikit-learn's `MinCovDet`, this shrinks the covariance and keeps a scan's copies together.
        """
        distances: FloatArray = np.linalg.norm(codes - np.median(codes, axis=(0, 1)), axis=(1, 2))
        for _ in range(_CONCENTRATION_STEPS):
            is_support = distances <= np.quantile(distances, _SUPPORT_FRACTION, method="higher")
            distances = cls.fit(codes[is_support]).compute_distances(codes)
        return cls.fit(codes[distances <= _MAX_INLIER_DISTANCE_RATIO * np.median(distances[is_support])])

    def compute_distances(self, codes: FloatArray) -> FloatArray:
        """Return (scan,) Mahalanobis distances, as the root mean square over each scan's copies."""
        whitened = (codes - self.mean) @ self.eigenvectors / self.sds
        return np.sqrt((whitened**2).sum(axis=-1).mean(axis=-1))
