"""An entry of the gallery, and the gross errors that are put in its data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

ERROR_SHARE = 0.1


def times_ten(values, data):
    """A slipped decimal point."""
    return 10 * values


def ten_deviations(values, data):
    """For data around zero, where a factor of ten can leave a value ordinary."""
    return values + 10 * np.nanstd(values)


def times_ten_up_to(trials):
    """A slipped decimal point in a count that cannot exceed the argument `trials`."""
    return lambda values, data: np.minimum(10 * values, data[trials])


@dataclass(frozen=True)
class Example:
    """A model, its data, and a question for it.

    Attributes
    ----------
    simulate
        From a generator to the model's arguments.
    reference
        From those arguments to the PPL's own predictive for the question, `(draw, case)`.
    question
        The arguments of `decide`.
    recorded
        The argument that holds the outcome's data.
    error
        What a gross error makes of each value. None if the likelihood has no term per row.
    outcome
        The observed site to decide for, if there are several.
    existing
        Decorate the `pm.Model` that the function returns, and not the function.
    """

    model: Callable
    ppl: str
    simulate: Callable
    reference: Callable
    question: dict = field(default_factory=dict)
    recorded: str = "y"
    error: Callable | None = times_ten
    outcome: str | None = None
    existing: bool = False

    @property
    def name(self):
        return self.model.__name__

    def clean(self):
        return self.simulate(np.random.default_rng(0))

    def corrupted(self):
        data = self.clean()
        values = data[self.recorded]
        present = np.flatnonzero(~np.isnan(values))
        count = round(ERROR_SHARE * len(present))
        rows = np.random.default_rng(1).choice(present, count, replace=False)
        wrong = values.copy()
        wrong[rows] = self.error(values, data)[rows]
        return data | {self.recorded: wrong}
