"""Splitters and groups, in `compare` and in `CrossValidated`."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEMAND, NEWSVENDOR, get, newsvendor_cost, quiet
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit, StratifiedKFold
from zoo import gaussian, regression

import robas_ppl as rp
from robas_ppl.results.comparison_table import _between_splits

SAMPLE = rp.robust_decision(gaussian, cost=NEWSVENDOR, posterior=rp.Empirical())
SHOPS = np.tile(list("abcdef"), 5)
Y = DEMAND[:30] + np.tile([0, 0, 10, 10, 40, 80], 5)
DAYS = pd.date_range("2024-01-01", periods=30)
BY_SHOP = list(GroupKFold(3).split(Y, groups=SHOPS))


def held_out(y, splits, **options):
    comparison = rp.compare(SAMPLE, {"y": y}, "saa", splits, **options)
    rows, split = (get(comparison, name, "comparison") for name in ("row", "row_split"))
    return [rows[split == number].tolist() for number in np.unique(split)]


def radius(*splits, samples=Y, weights=None, **options):
    ball = rp.KL(rp.CrossValidated(*splits, **options))
    return get(rp.solve(NEWSVENDOR, samples, ball, weights), "radius")


@pytest.mark.parametrize(
    "tests",
    [
        [test for _, test in RepeatedKFold(n_splits=4, n_repeats=6, random_state=0).split(Y)],
        [test for _, test in ShuffleSplit(10, test_size=0.5, random_state=0).split(Y)],
        [np.arange(start, start + 20) for start in (0, 5, 10)],
        [np.arange(3), np.arange(3, 30)],
        [np.arange(30)] * 3,
        [np.arange(30)],
    ],
    ids=["repeated", "shuffled", "overlapping", "unequal", "identical", "single"],
)
def test_the_squared_standard_error_is_unbiased(tests):
    """It is a quadratic form, whose mean under unit noise is its sum over the unit vectors."""
    rows = np.concatenate(tests)
    splits = np.repeat(np.arange(len(tests)), [len(test) for test in tests])
    units = np.eye(30)[:, rows]
    expectation = sum(_between_splits(unit, rows, splits) ** 2 for unit in units)
    assert expectation == pytest.approx((units.mean(axis=1) ** 2).sum())


def test_repeating_the_folds_does_not_shrink_the_between_splits():
    methods = {"saa": "saa", "kl": SAMPLE.using(ambiguity=rp.KL(0.3))}
    once, four_times = (
        rp.summary(rp.compare(SAMPLE, {"y": Y}, methods, BY_SHOP * repeats)).loc["kl"]
        for repeats in (1, 4)
    )
    assert four_times["difference_se"] == pytest.approx(once["difference_se"])
    assert once["difference_se"] > 0


def test_groups_are_held_out_whole():
    assert held_out(Y, GroupKFold(3), groups=SHOPS) == [test.tolist() for _, test in BY_SHOP]
    folds = held_out(Y, 3, groups=list(SHOPS))
    assert sorted(np.concatenate(folds)) == list(range(30))
    assert [len(set(SHOPS[fold])) for fold in folds] == [2, 2, 2]


def test_groups_are_matched_by_row_label():
    shops = pd.Series(SHOPS, DAYS, dtype="category").sort_values()
    assert held_out(pd.Series(Y, DAYS), 3, groups=shops) == held_out(Y, 3, groups=SHOPS)


@pytest.mark.parametrize(
    ("splits", "groups", "error", "words"),
    [
        (GroupKFold(3), None, rp.SettingError, "needs groups="),
        (StratifiedKFold(3), None, rp.SettingError, "outcome of classes"),
        (list(KFold(3).split(Y)), SHOPS, rp.SettingError, "group 'a' in both"),
        (7, SHOPS, rp.SettingError, "exceeds the 6 groups"),
        (3, "shop", rp.SettingError, "label per row"),
        (3, SHOPS[:-1], rp.DataError, "29 labels for 30 rows"),
        (3, pd.Series(SHOPS, DAYS), rp.DataError, "row labels"),
        (iter([]), None, rp.SettingError, "already used"),
    ],
)
def test_splits_that_cannot_work_say_why(splits, groups, error, words):
    with pytest.raises(error, match=words):
        held_out(Y, splits, groups=groups)
    with pytest.raises(error, match=words):
        radius(splits, groups=groups)


def test_a_stratified_splitter_balances_counts_and_class_labels():
    counts = np.repeat([0, 1, 2], [18, 9, 3])
    folds = held_out(counts, StratifiedKFold(3))
    assert [np.bincount(counts[fold]).tolist() for fold in folds] == [[6, 3, 1]] * 3

    class Watched(StratifiedKFold):
        def split(self, X, y, groups=None):
            self.strata = y
            return super().split(X, y)

    splitter, labels = Watched(2), np.tile([-1, 1, 1], 10)
    with quiet():
        rp.solve(rp.Hinge(), np.c_[Y / 50, labels], rp.KL(rp.CrossValidated(splitter)))
    assert np.array_equal(splitter.strata, labels)


def test_a_splitter_may_take_the_rows_alone():
    class Halves:
        def split(self, rows):
            yield range(len(rows) // 2), range(len(rows) // 2, len(rows))

    assert held_out(Y, Halves()) == [list(range(15, 30))]


def test_a_generator_of_splits_serves_every_decision():
    fit = SAMPLE.using(ambiguity=rp.KL(rp.CrossValidated(iter(BY_SHOP)))).fit(Y)
    assert get(fit.decide(), "radius") == get(fit.decide(), "radius") == radius(BY_SHOP)


def test_a_radius_is_cross_validated_by_group():
    assert radius(GroupKFold(3), groups=SHOPS) == radius(BY_SHOP)
    train, test = BY_SHOP[0]
    model = SAMPLE.using(ambiguity=rp.KL(rp.CrossValidated(GroupKFold(2), SHOPS)))
    comparison = rp.compare(model, {"y": Y}, {"kl": model}, [(train, test)])
    inner = radius(GroupKFold(2), samples=Y[train], groups=SHOPS[train])
    assert get(comparison, "radius_used", "comparison").item() == inner


def test_positions_count_the_rows_of_no_weight():
    samples = np.r_[DEMAND[:30], 1.5 * DEMAND[30:60]]
    padded, weights = np.r_[np.zeros(20), samples], np.arange(80) >= 20
    assert radius([(range(50), range(50, 80))], samples=padded, weights=weights) == radius(
        [(range(30), range(30, 60))], samples=samples
    )


@pytest.mark.long
def test_cross_validation_judges_each_row_at_its_own_covariates():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 50)
    # The held-out rows run high, so a moderate radius pays.
    y = rng.normal(10 + 4 * x, 2) + np.repeat([0, 1], [38, 12])
    model = rp.robust_decision(regression, cost=NEWSVENDOR, covariates=["x"], progress=False)
    model, ball = (
        model.using(posterior=rp.NPLMMD(20)),
        rp.CrossValidated([(range(38), range(38, 50))]),
    )
    grid = 0.05 * 3.0 ** np.arange(-4, 5)
    with quiet():
        result = model.fit(x, y).decide(ambiguity=rp.KL(ball), given={"x": [5, 15]}, scenarios=100)
        sweep = model.fit(x[:38], y[:38]).decide(
            ambiguity=rp.KL(grid), given={"x": x[38:]}, scenarios=100
        )
    costs = [
        np.mean([newsvendor_cost(order, [row]) for order, row in zip(orders, y[38:], strict=True)])
        for orders in get(sweep, "x").T
    ]
    assert 0 < np.argmin(costs) < len(grid) - 1
    assert get(result, "radius") == pytest.approx([grid[np.argmin(costs)]] * 2)
