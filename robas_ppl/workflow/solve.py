"""`solve`: a robust decision from samples that you already have."""

from dataclasses import replace
from typing import Any

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.core import checks, runtime
from robas_ppl.core.data import Array, Axis, Table, read_points, samples_as_rows
from robas_ppl.core.errors import DataError
from robas_ppl.core.notes import warn
from robas_ppl.core.scenarios import Scenarios, Source, require_size, uniform
from robas_ppl.core.splits import Splitting, make_splits
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.models.arguments import require_aligned
from robas_ppl.radius.base import Evidence, Sample
from robas_ppl.results import schema
from robas_ppl.results.decision import decision_groups
from robas_ppl.results.schema import Result
from robas_ppl.workflow import decision


def solve(cost: Cost, samples: Any, ambiguity: Ambiguity = MMD(), weights: Any = None) -> Result:  # noqa: B008
    """Make a robust decision from samples of the outcome, with no model.

    Parameters
    ----------
    cost
        What to minimise.
    samples
        Shape `(N,)` or `(N, D)`, or a DataFrame, whose labels carry through.
    ambiguity
        The set of distributions around the samples to guard against.
    weights
        Non-negative, shape `(N,)`. They need not sum to one.

    Returns
    -------
    An ArviZ container with the groups `decision`, `worst_case`, `scenarios` and `diagnostics`.
    """
    checks.instance("cost", cost, Cost, "Newsvendor(holding=3, backorder=8)")
    checks.instance("ambiguity", ambiguity, Ambiguity, "MMD()")
    ambiguity._check(Source("rp.solve"))
    table = read_points("samples", samples_as_rows(samples))
    require_size("samples", *table.values.shape)
    columns = Axis("column", table.values.shape[1], table.columns)
    scenarios = Scenarios(table.values, _weights(weights, table), columns)
    with runtime.numerics():
        loss = cost._bind(columns, table.values)
        solved = decision.solve(ambiguity, _SampleEvidence(ambiguity, scenarios, loss))
        report = decision.report(solved, cost, ambiguity, None)
    warn(solved.notes)
    return schema.container(decision_groups(report, solved.notes))


def _weights(weights: Any, samples: Table) -> Array:
    if weights is None:
        return uniform(len(samples.values))
    table = read_points("weights", samples_as_rows(weights))
    require_aligned({"samples": samples, "weights": table})
    if (table.values < 0).any():
        raise DataError(
            f"weights is negative in {table.name_rows(table.values < 0)}. Correct that."
        )
    if table.values.shape[1] > 1 or not table.values.any():
        raise DataError("weights must be one number per sample, and not all zero.")
    return table.values[:, 0] / table.values.sum()


class _SampleEvidence(Evidence):
    def __init__(self, ambiguity: Ambiguity, scenarios: Scenarios, loss: Loss) -> None:
        self.ambiguity, self.scenarios, self.loss = ambiguity, scenarios, loss
        self.programs = [ambiguity._program(scenarios, loss)]

    def sample(self) -> Sample:
        """Weighted rows count as their effective number of rows."""
        weights = self.scenarios.weights
        return Sample(
            self.scenarios.points[weights > 0], weights[weights > 0] / (weights @ weights)
        )

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        kept = self.scenarios.weights > 0
        points, weights = self.scenarios.points[kept], self.scenarios.weights[kept]
        costs, mass = [], []
        pairs = make_splits(splits, Table(self.scenarios.points), 0, self.loss.label, kept)
        for train, test in pairs:
            part = replace(
                self.scenarios, points=points[train], weights=weights[train] / weights[train].sum()
            )
            program = self.ambiguity._program(part, self.loss)
            costs.append(
                [
                    self.loss.realised(program.solve(program.floor + r).x, points[test])
                    for r in offsets
                ]
            )
            mass.append(weights[test])
        share = np.concatenate(mass) / np.concatenate(mass).sum()
        return np.array([self.loss.objective(row, share) for row in np.concatenate(costs, axis=1)])
