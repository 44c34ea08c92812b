"""Control minus label as a fraction of blood's M0, at full labelling efficiency (Buxton 1998; Chappell 2010)."""

import numpy as np
from scipy.special import expit

from spinscout.core.image import FloatArray

BLOOD_T1_S = 1.65
PARTITION_ML_PER_G = 0.9
_DISPERSION = 0.09  # logistic scale of a bolus's edges, as a fraction of its transit time


def compute_tissue_signal(
    flow: FloatArray, arrival_s: FloatArray, t1_s: float, labelling_duration_s: float, time_s: FloatArray, pulsed: bool
) -> FloatArray:
    """Evaluate the general kinetic model, for `flow` in ml/100 g/min and `time_s` from the start of labelling.

    Venous outflow is omitted: it would shorten the tissue's T1 by about 1%.
    """
    inflow_s = np.clip(time_s - arrival_s, 0, labelling_duration_s)
    decay_s = np.maximum(time_s - arrival_s - labelling_duration_s, 0)
    # All of a pulsed bolus is labelled at once, so its tail has decayed for longer when it arrives.
    decay_rate = 1 / BLOOD_T1_S if pulsed else 0.0
    delivered = (np.exp(-decay_rate * inflow_s) - np.exp(-inflow_s / t1_s)) / (1 / t1_s - decay_rate)
    return 2 * flow / 6000 * np.exp(-arrival_s / BLOOD_T1_S - decay_s / t1_s) * delivered


def compute_arterial_signal(
    volume: FloatArray, arrival_s: FloatArray, labelling_duration_s: float, time_s: FloatArray, pulsed: bool
) -> FloatArray:
    """Compute the signal of the label that is still in arteries, which fill the fraction `volume` of the voxel."""
    elapsed_s = time_s - arrival_s
    width = _DISPERSION * arrival_s
    present = expit(elapsed_s / width) - expit((elapsed_s - labelling_duration_s) / width)
    return 2 * volume * np.exp(-(time_s if pulsed else arrival_s) / BLOOD_T1_S) * present
