"""Whether the covariates explain every difference between the distributions of the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models import arguments
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Graph

if TYPE_CHECKING:
    from robas_ppl.models.simulation.simulator import Simulator


class MissingCovariateError(ModelError):
    """The rows differ with an argument that is not among the covariates."""

    def __init__(self, outcome: str, argument: str) -> None:
        super().__init__(outcome, argument)
        self.outcome, self.argument = outcome, argument

    def __str__(self) -> str:
        return (
            f"The rows of {self.outcome!r} depend on {self.argument}. Add {self.argument!r} to "
            "covariates=[...]."
        )


def check_rows(simulator: Simulator) -> None:
    """Refuse rows that depend on each other, or differ with anything but the covariates."""
    model, outcome = simulator.model, simulator.model.graph.outcome
    simulator.probe.require_independent()
    if not model.covariates and simulator.signature.matches(simulator.signature[:1]):
        return
    every, order = slice(None), np.random.default_rng(0).permutation(len(model))
    order = np.roll(np.arange(len(model)), 1) if len(model) < 5 else order
    along_rows = [name for name, t in model.tables.items() if len(t.values) == len(model)]
    others = [name for name in model.row_arguments if name not in model.covariates]
    if not model.resizable:
        others = [name for name in along_rows if name not in model.covariates]
    for name in others:
        shuffled = _with_arguments(simulator, {name: arguments.take(model.arguments[name], order)})
        if simulator.alike(shuffled, every, every) is None:
            same_data = shuffled is not None and np.array_equal(
                shuffled.observed, simulator.full.graph.observed
            )
            # A frame may hold the covariates beside the outcome.
            in_a_frame = model.origin is not None and model.origin.column is not None
            if name in model.sources and not same_data and not in_a_frame:
                raise ModelError(
                    f"The distribution of {outcome!r} depends on its own observed values. "
                    f"{base.LAGS}"
                )
            raise MissingCovariateError(outcome, name)
    holds_outcome = model.origin is not None and model.origin.argument in model.covariates
    if holds_outcome and _reads_its_outcome(simulator, order):
        raise ModelError(
            f"The distribution of {outcome!r} depends on its own observed values. {base.LAGS}"
        )
    if not model.covariates:
        raise ModelError(
            f"The rows of {outcome!r} differ in distribution, but there are no covariates. "
            "Pass what makes them differ (a predictor, a group, the time, lagged values) as an "
            "argument or as pm.Data, and name it in covariates=[...]."
        )


def _reads_its_outcome(simulator: Simulator, order: Array) -> bool:
    """Whether shuffling the outcome's own column changes the rows' distributions."""
    arguments_, _ = simulator.model.repaired(simulator.model.y[order])
    shuffled = _with_arguments(
        simulator, {name: arguments_[name] for name in simulator.model.covariates}
    )
    return simulator.alike(shuffled, slice(None), slice(None)) is None


def _with_arguments(simulator: Simulator, replaced: Arguments) -> Graph | None:
    """The full block's model, with other values for some arguments that run along the data."""
    padded = {name: arguments.take(value, simulator.rows) for name, value in replaced.items()}
    return simulator.model.at_rows(simulator.rows, **padded)
