"""Whether the covariates explain every difference between the distributions of the rows."""

from collections.abc import Callable

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models import arguments
from robas_ppl.models import graph as base
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.graph import Arguments, Graph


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


def check_rows(model: BoundModel, rows: Array, is_alike: Callable[[Graph | None], bool]) -> None:
    """Refuse rows that differ with anything but the covariates.

    `is_alike` tells whether a graph is distributed as the model is on `rows` of its data.
    """

    def with_arguments(replaced: Arguments) -> Graph | None:
        return model.at_rows(rows, **{n: arguments.take(v, rows) for n, v in replaced.items()})

    outcome, order = model.graph.outcome, np.random.default_rng(0).permutation(len(model))
    order = np.roll(np.arange(len(model)), 1) if len(model) < 5 else order
    along_rows = [name for name, t in model.tables.items() if len(t.values) == len(model)]
    others = [name for name in model.row_arguments if name not in model.covariates]
    if not model.resizable:
        others = [name for name in along_rows if name not in model.covariates]
    for name in others:
        shuffled = with_arguments({name: arguments.take(model.arguments[name], order)})
        if not is_alike(shuffled):
            same_data = shuffled is not None and np.array_equal(
                shuffled.observed, model.graph.observed[rows]
            )
            # A frame may hold the covariates beside the outcome.
            in_a_frame = model.origin is not None and model.origin.column is not None
            if name in model.sources and not same_data and not in_a_frame:
                raise ModelError(
                    f"The distribution of {outcome!r} depends on its own observed values. "
                    f"{base.LAGS}"
                )
            raise MissingCovariateError(outcome, name)
    if model.origin is not None and model.origin.argument in model.covariates:
        with_other_outcomes, _ = model.repaired(model.y[order])
        if not is_alike(with_arguments({n: with_other_outcomes[n] for n in model.covariates})):
            raise ModelError(
                f"The distribution of {outcome!r} depends on its own observed values. {base.LAGS}"
            )
    if not model.covariates:
        raise ModelError(
            f"The rows of {outcome!r} differ in distribution, but there are no covariates. "
            "Pass what makes them differ (a predictor, a group, the time, lagged values) as an "
            "argument or as pm.Data, and name it in covariates=[...]."
        )
