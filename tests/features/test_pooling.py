import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from geoliv.features.pooling import compute_ring_means


@given(st.integers(0, 999), st.integers(2, 6), st.integers(2, 5))
def test_ring_means_ignore_missing_cells(seed, y, x):
    rng = np.random.default_rng(seed)
    vectors = np.where(rng.random((9, 8, 1)) < 0.3, np.nan, rng.random((9, 8, 4)))
    vectors[y, x] = 1
    is_valid = np.isfinite(vectors[..., 0]).astype(float)
    (rings,) = compute_ring_means(np.nan_to_num(vectors), is_valid, np.array([y]), np.array([x]))
    windows = (
        vectors[y - radius : y + radius + 1, x - radius : x + radius + 1] for radius in range(3)
    )
    np.testing.assert_allclose(
        rings, [np.nanmean(window, axis=(0, 1)) for window in windows], rtol=1e-5
    )
