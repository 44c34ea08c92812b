import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from spinscout.anomaly.region_search.grid import Grid
from spinscout.compute.device import CPU
from spinscout.numerics.smoothing import compute_local_mean

masks = st.builds(
    lambda seed, shape: np.random.default_rng(seed).random(shape) < 0.8,
    st.integers(0, 1000),
    st.tuples(st.integers(3, 40), st.integers(3, 12), st.integers(1, 7)),
)


@given(masks)
def test_distances_are_euclidean_within_their_reach(mask):
    region = mask & (mask.cumsum().reshape(mask.shape) % 97 == 3)
    expected = ndimage.distance_transform_edt(~region, (1, 1, 3))[mask]
    found = Grid(mask, CPU).distances(region[mask]).numpy()
    np.testing.assert_allclose(np.minimum(found, 15), np.minimum(expected, 15), rtol=1e-6)


@given(masks, st.floats(0.4, 5))
def test_blurring_is_scipys(mask, sigma):
    grid, values = Grid(mask, CPU), torch.tensor(np.random.default_rng(0).normal(size=(2, mask.sum()))).float()
    found = grid.blurred(values, sigma) / grid.blurred(torch.ones(mask.sum()), sigma)
    np.testing.assert_allclose(found.T, compute_local_mean(values.numpy().T, mask, sigma), atol=1e-5)
