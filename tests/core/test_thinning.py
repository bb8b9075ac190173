"""Scenarios have the noise of the pool that they are chosen from, and no bias."""

import numpy as np
import pytest

from robas_ppl.core.thinning import thinned, weighted


@pytest.mark.parametrize("seed", range(3))
def test_several_columns_keep_the_pools_means_and_rare_events(seed):
    rng = np.random.default_rng(seed)
    pool = np.column_stack([rng.random(7200) < 0.036, rng.normal(size=(7200, 3))])
    chosen = thinned(pool[None], 900)[0]
    assert chosen[:, 0].sum() == pytest.approx(pool[:, 0].sum() / 8, abs=1.5)
    assert chosen.mean(axis=0) == pytest.approx(pool.mean(axis=0), abs=0.01)
    assert np.isin(chosen[:, 1], pool[:, 1]).all()


def test_thinning_keeps_tails_and_dependence():
    rng = np.random.default_rng(0)
    pool = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], (100, 1600))
    chosen = thinned(pool, 200).reshape(-1, 2)
    assert np.cov(chosen.T) == pytest.approx(np.array([[1, 0.6], [0.6, 1]]), abs=0.02)
    assert (chosen > 2.326).mean() == pytest.approx(0.01, abs=0.0015)


def test_repeated_samples_keep_their_exact_share():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(260, 5))
    pool = rng.permutation(np.vstack([np.tile(rows, (25, 1)), rng.normal(size=(700, 5))]))
    points, weights = weighted(pool, 900)
    is_row = np.isin(points[:, 0], rows[:, 0])
    assert len(points) == 900 and is_row.sum() == 260
    np.testing.assert_allclose(weights[is_row], 25 / 7200)
    np.testing.assert_allclose(weights.sum(), 1)
