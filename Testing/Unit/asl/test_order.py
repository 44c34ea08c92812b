import numpy as np
import pytest

from spinscout.asl.series.acquisition import VolumeType
from spinscout.asl.series.volume_order import infer_order

VOLUME_TYPES = {
    "M": VolumeType.M0,
    "C": VolumeType.CONTROL,
    "L": VolumeType.LABEL,
    "x": VolumeType.UNUSED,
    "D": VolumeType.DIFFERENCE,
}


def simulate_series(letters, seed=0, perfusion=0.006, drift=0.0, gain=1.0, fluctuation=3e-4):
    rng = np.random.default_rng(seed)
    head = np.pad(np.ones((12, 12, 8)), 3)
    intensities = np.array(
        [{"M": 1.3, "C": 1, "L": 1 - perfusion, "x": 1.012, "D": 0.01}[letter] for letter in letters], float
    )
    intensities *= 1 + drift * np.linspace(0, 1, len(letters)) + rng.normal(0, fluctuation, len(letters))
    return (gain * (head[..., None] * intensities + rng.normal(0, 0.004, (*head.shape, len(letters))))).astype(
        np.float32
    )


def infer_without_plds(volumes):
    return infer_order(volumes, np.full(volumes.shape[3], np.nan))


@pytest.mark.parametrize("gain", [1, 1e8])
@pytest.mark.parametrize(
    "letters",
    [
        *("CL" * 10, "LC" * 10, "M" + "LC" * 8, "Mx" + "LC" * 8, "x" + "CL" * 8, "CL" * 8 + "MM"),
        *("CCLL" * 5, "C" * 10 + "L" * 10, "MCLCL", "LC", "MD"),
    ],
)
def test_order_is_inferred(letters, gain):
    order = infer_without_plds(
        simulate_series(letters, drift=0.002 * (len(letters) > 5), gain=gain, fluctuation=3e-4 * (len(letters) > 5))
    )
    assert order.is_significant
    assert order.volume_types == tuple(VOLUME_TYPES[letter] for letter in letters)


def test_difference_series_is_identified_by_negative_values():
    volumes = simulate_series("CL" * 6)
    assert set(infer_without_plds(volumes[..., ::2] - volumes[..., 1::2]).volume_types) == {VolumeType.DIFFERENCE}


def test_drift_without_perfusion_is_not_significant():
    orders = [infer_without_plds(simulate_series("CL" * 10, seed, 0, drift=0.0002 * seed)) for seed in range(200)]
    assert sum(order.is_significant for order in orders) <= 1  # the significance level is 0.001


@pytest.mark.parametrize("plds_s", [np.repeat([0.5, 1, 1.5, 2, 2.5], 4), np.repeat([0.5, 1, 1.5, 2, 2.5] * 2, 2)])
def test_order_is_inferred_despite_pld_dependent_intensity(plds_s):
    order = infer_order(simulate_series("LC" * 10) * (1 + plds_s**2).astype(np.float32), plds_s)
    assert order.is_significant
    assert order.volume_types == (VolumeType.LABEL, VolumeType.CONTROL) * 10
