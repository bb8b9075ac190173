"""The share of the posterior's variance that further rows would resolve. It needs no likelihood.

Let `F` be the expected features of those rows under a draw (`core/embedding.py`), in units in which
their noise has variance one. The best linear forecast of a quantity `g`, from the features that
will be seen, explains `Cov(g, F) (Cov(F) + I)⁻¹ Cov(F, g)` of its variance.
"""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import checks, data
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.draws import Parameters, count
from robas_ppl.core.embedding import Embedding
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.streams import Stream
from robas_ppl.decision import by_draw
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.models import arguments, query
from robas_ppl.models.query import Query
from robas_ppl.predictive.prediction import predict

# Of more distinct rows than this, so many stand for them all.
_MOST_KINDS = 128
# Values that are simulated in all, though each row at least so many times under each draw.
_VALUES, _FEWEST = 2_000_000, 16
# The features' scores and noise rest on this many pairs, which hold 1,000 events at a rate of 1%.
_POOL = 50_000
# A direction in which the features vary less than this share of the most is rounding.
_WEAKEST = 1e-6


class FutureRows:
    """From a number of rows like the fitted ones, or from their covariates."""

    def __init__(self, fitted: Fitted, rows: Any) -> None:
        self.fitted, model = fitted, fitted.model
        if not model.independent:
            raise SettingError(
                "The model's rows depend on each other, so more of them cannot be valued one by "
                "one. Leave rows out, for the most that any data could save."
            )
        if isinstance(rows, Integral | float | str):
            checks.count("rows", rows, 0)
            values, total = {name: model.arguments[name] for name in model.covariates}, int(rows)
        else:
            asked = query.read(model, rows)
            if asked.changes or not asked.rows:
                raise DataError(
                    f"rows must be a number, or rows of the covariates {list(model.covariates)}."
                )
            new = query.new_rows(model, asked.rows)
            values, total = {name: new.values[name] for name in asked.rows}, new.cases.size
        firsts, sizes = _kinds(values)
        self.counts = total * sizes / sizes.sum()
        self.asked = Query({name: arguments.take(v, firsts) for name, v in values.items()})

    def resolved(self, differences: list[Array], parameters: Parameters) -> Array:
        """For each case, of its `differences` in cost between decisions, `(draw, decision)`."""
        left, sizes, _ = np.linalg.svd(self._features(parameters), full_matrices=False)
        shares = []
        for each in differences:
            centred = each - each.mean(axis=0)
            explained = sizes**2 / (1 + sizes**2) @ ((left.T @ centred) ** 2).sum(axis=1)
            shares.append(explained / (centred**2).sum() if centred.any() else 0.0)
        return np.array(shares)

    def _features(self, parameters: Parameters) -> Array:
        """`F`, centred and scaled so that its product with itself is its covariance."""
        fitted, draws = self.fitted, count(parameters)
        plain = predict(fitted.model, fitted.draws, self.asked, fitted.require_unchanged).plain
        assert plain is not None
        replicates = _VALUES // (draws * plain.cases.size * plain.columns.size)
        replicates = _FEWEST if fitted.model.graph.on_host else max(replicates // 2 * 2, _FEWEST)
        rng, parts = Stream.FUTURE_ROWS.generator(fitted.settings.seed), []
        made = plain.simulate(parameters, replicates, rng).outcomes
        for own, rows in zip(np.moveaxis(made, 2, 0), self.counts, strict=True):
            pairs = own.reshape(-1, 2, own.shape[-1])  # each under one draw
            pairs = pairs[evenly(len(pairs), min(len(pairs), _POOL))]
            embedding = Embedding(pairs[:, 0])
            noise = np.diff(embedding.summed(pairs[:, :, None]), axis=1)[:, 0] / np.sqrt(2)
            variances, axes = np.linalg.eigh(noise.T @ noise / len(noise))
            varies = variances > _WEAKEST * variances.max()
            halves = np.array([embedding.summed(half) for half in np.split(own, 2, axis=1)])
            whitened = halves @ axes[:, varies] / np.sqrt(variances[varies]) / (replicates / 2)
            parts.append(np.sqrt(rows) * whitened)
        features = by_draw.smoothed(np.concatenate(parts, axis=2), parameters)
        return (features - features.mean(axis=0)) / np.sqrt(draws)


def _kinds(values: dict[str, Any]) -> tuple[Array, Array]:
    """One row of each kind, and how many it stands for."""
    if not values:
        return np.zeros(1, int), np.ones(1)
    tables = [data.read_with_gaps(name, each).values for name, each in values.items()]
    frame = pd.concat(
        [pd.DataFrame(t.reshape(len(t), -1)) for t in tables], axis=1, ignore_index=True
    )
    kind = frame.groupby(list(frame), dropna=False).ngroup().to_numpy()
    _, firsts, sizes = np.unique(kind, return_index=True, return_counts=True)
    if len(firsts) <= _MOST_KINDS:
        return firsts, sizes
    return kind.argsort(kind="stable")[evenly(len(kind), _MOST_KINDS)], np.ones(_MOST_KINDS)
