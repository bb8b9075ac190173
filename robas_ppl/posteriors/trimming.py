"""Fit without the rows that are errors, by any method that can leave rows out.

If the model explains all the rows, none is an error. Otherwise errors may hide each other, by
widening the fit that judges them. So, as in least trimmed squares:

1. Fit without the quarter of the rows that lie furthest out, which holds the errors and more.
2. Judge every row by that fit, and fit those that count.
3. Readmit any row that this fit does expect, such as one of a rare class, and fit again.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd

from robas_ppl.calibration.judge import FEWEST_TO_OUTVOTE, beyond_the_model, is_explained, judge
from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.verdict import Verdict
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.posteriors import lockstep
from robas_ppl.posteriors.lockstep import Steps

State = TypeVar("State")
Scored = TypeVar("Scored", contravariant=True)

# With fewer rows, a median is no safer than a mean.
_SMALLEST_GROUP = 3


class Scorer(Protocol[Scored]):
    model: Model

    def score(self, fit: Scored) -> ScoredRows:
        """All the rows, kept or not."""


class Fitter(Scorer[State], Protocol[State]):
    """A method that fits some of the rows, starting from its last fit."""

    def refit(self, last: State, kept: Array) -> State: ...


def trim(
    fitter: Fitter[State], whole: State | None, start: State, tuning: Tuning
) -> tuple[State, Verdict]:
    """`trim_in_steps`, for a method that asks for no gradients."""

    def refit(last: State, kept: Array) -> Steps[State]:
        yield from ()
        return fitter.refit(last, kept)

    return lockstep.alone(trim_in_steps(fitter, refit, whole, start, tuning))


def trim_in_steps(
    fitter: Scorer[State],
    refit: Callable[[State, Array], Steps[State]],
    whole: State | None,
    start: State,
    tuning: Tuning,
) -> Steps[tuple[State, Verdict]]:
    """A fit to the rows that are no errors, and the verdict that says which those are.

    `whole` is the fit to all the rows, if there is one. Step 1 goes from `start`, which is that
    fit or a resistant one. `refit` takes the last fit and the rows to keep.
    """
    if whole is not None and is_explained(rows := fitter.score(whole), tuning):
        # A mistyped covariate can bend the whole fit to its row, and then only `start` shows it.
        resistant = fitter.score(start) if fitter.model.covariates else rows
        if not beyond_the_model(resistant.furthest, rows.columns).any():
            return whole, judge(rows, tuning)[0]
    fit, count = start, int(tuning.trimmed_share * _informative_rows(fitter.model))

    def all_but_the_furthest(rows: ScoredRows, centres: Array | float) -> Array:
        nearness = np.where(rows.present, -np.abs(rows.furthest - centres), 1)
        furthest = np.argsort(nearness, kind="stable")[:count]
        return ~np.isin(np.arange(len(nearness)), furthest)

    rows = fitter.score(fit)
    fit = yield from refit(fit, all_but_the_furthest(rows, _group_medians(rows)))
    # A fit that has felt the errors may take good rows for the furthest, and a group's median keeps
    # errors that are most of it. The next fit does neither.
    fit = yield from refit(fit, all_but_the_furthest(fitter.score(fit), 0.0))
    verdict, _ = judge(fitter.score(fit), tuning)
    expected = tuning.readmission[fitter.model.graph.discrete]
    while True:
        fit = yield from refit(fit, ~verdict.errors)
        rows = fitter.score(fit)
        back = verdict.errors & ~beyond_the_model(rows.furthest, rows.columns, expected)
        verdict = replace(verdict, scores=rows.furthest).acquitted(back)
        if not back.any():
            return fit, verdict


def _group_medians(rows: ScoredRows) -> Array:
    """For each row, the median score of the smallest group that it is in; zero if it is in none.

    A group shares a covariate's value, as a shop's rows do. Two errors can draw a small group's
    effect so far that its good rows look like the errors. The median stays with the good ones.
    """
    scores, most = pd.Series(rows.furthest).where(rows.present), rows.present.sum() / 2
    medians, smallest = np.zeros(len(scores)), np.full(len(scores), most)
    for values in rows.covariates.T:
        by_value = scores.groupby(values)
        sizes = by_value.transform("count").to_numpy()
        own = (sizes >= _SMALLEST_GROUP) & (sizes < smallest)
        medians[own], smallest[own] = by_value.transform("median")[own], sizes[own]
    return medians


def _informative_rows(model: Model) -> int:
    """Where most rows are one value, as with intermittent demand, the others are the whole sample
    of sizes, and most of them must stay. A very few cannot outvote each other, and may all go."""
    y = model.y[model.graph.present]
    others = len(y) - np.unique(y, axis=0, return_counts=True)[1].max()
    return others if FEWEST_TO_OUTVOTE <= others < len(y) / 2 else len(y)


def in_sorted_order(model: Model) -> tuple[Model, Array]:
    """The model with independent rows sorted, and each row's position there.

    A row's simulations depend on its position. Judging the sorted rows makes the verdict the same
    in whatever order they came.
    """
    graph, as_it_is = model.graph, (model, np.arange(len(model)))
    if not model.independent or model.latents or graph.likelihood_terms or graph.other_observed:
        return as_it_is
    order = np.lexsort((*covariates.fitted(model).T, *model.y.T))
    padded = order[model.simulator.rows]
    if not model.resizable or not model.simulator.alike(model.at_rows(padded), slice(None), padded):
        return as_it_is
    ordered = model.subset(order)
    return (ordered, np.argsort(order)) if ordered.independent else as_it_is
