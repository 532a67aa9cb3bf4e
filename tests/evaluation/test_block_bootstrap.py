import numpy as np
import pytest

from geoliv.evaluation.block_bootstrap import compute_bootstrap_interval


@pytest.mark.parametrize("cells_per_block", [1, 500])
def test_interval_width_depends_on_block_count_not_cell_count(cells_per_block):
    block_means = np.random.default_rng(0).normal(size=100)
    blocks = np.arange(100).repeat(cells_per_block)
    lower, upper = compute_bootstrap_interval(
        lambda indices: block_means[blocks[indices]].mean(), np.arange(len(blocks)), blocks
    )
    assert upper - lower == pytest.approx(2 * 1.645 * block_means.std() / 10, rel=0.2)
    assert lower < block_means.mean() < upper


def test_too_few_blocks_give_no_interval():
    assert compute_bootstrap_interval(np.mean, np.arange(40), np.arange(40) % 4) is None
