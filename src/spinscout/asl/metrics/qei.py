"""Dolui's quality evaluation index (QEI), with ASLPrep's constants."""

from dataclasses import dataclass

import numpy as np

from spinscout.asl.registration.template import GREY_TO_WHITE_CBF_RATIO, MIN_TISSUE_FRACTION
from spinscout.core.image import FloatArray

FWHM_MM = 5.0  # the smoothing for which the index is defined


@dataclass(frozen=True)
class QeiComponents:
    """The three terms of QEI.

    Attributes:
        structural_similarity: The correlation with the structural pseudo-CBF, clipped at 0.
        dispersion: The pooled within-tissue variance divided by the grey-matter mean.
        negative_fraction: The fraction of grey-matter voxels below 0.
    """

    structural_similarity: float
    dispersion: float
    negative_fraction: float


def compute_components(cbf: FloatArray, grey: FloatArray, white: FloatArray, csf: FloatArray) -> QeiComponents:
    """Compute the terms from smoothed CBF and tissue fractions, each (brain voxel,). They are NaN for a flat map."""
    tissues = [cbf[fraction > MIN_TISSUE_FRACTION].astype(float) for fraction in (grey, white, csf)]
    grey_cbf = tissues[0]
    if len(grey_cbf) < 2 or not cbf.std() or not grey_cbf.mean():
        return QeiComponents(np.nan, np.nan, np.nan)
    tissues = [values for values in tissues if len(values) > 1]
    pooled_variance = np.average([values.var() for values in tissues], weights=[len(values) - 1 for values in tissues])
    return QeiComponents(
        structural_similarity=max(0.0, float(np.corrcoef(cbf, GREY_TO_WHITE_CBF_RATIO * grey + white)[0, 1])),
        dispersion=float(pooled_variance / abs(grey_cbf.mean())),
        negative_fraction=float((grey_cbf < 0).mean()),
    )


def compute_qei(components: QeiComponents) -> float:
    """Evaluate the published formula, from 0 to 1. The dispersion must come from CBF in ml/100 g/min."""
    similarity_term = 1 - np.exp(-3.0126 * components.structural_similarity**2.4419)
    penalty = 0.054 * components.dispersion**0.9272 + 2.8478 * components.negative_fraction**0.5196
    return float(np.cbrt(similarity_term * np.exp(-penalty)))
