"""`Fit.value_of_information`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core import clock
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Note
from robas_ppl.decision.answer import posed
from robas_ppl.decision.information.resolved import FutureRows
from robas_ppl.decision.information.savings import OfInputs, OfScenarios
from robas_ppl.decision.inputs.problem import InputProblem
from robas_ppl.decision.request import Request
from robas_ppl.fitting.fitted import Fitted


class ValueOfInformation(NamedTuple):
    """An expected saving, in the cost's units, and its Monte Carlo standard error."""

    value: float
    error: float


def value_of_information(
    fitted: Fitted, request: Request, rows: Any
) -> tuple[ValueOfInformation, tuple[Note, ...]]:
    """The sum over the cases, which all gain from the same rows. Call it in `modelling()`."""
    if fitted.draws is None:
        raise SettingError("Empirical() has no parameters to learn about. Use another posterior.")
    settings = request.applied_to(fitted.settings)
    fitted = fitted.for_decision(settings.ambiguity)
    timed = clock.running(request.time_limit, settings.progress)
    with timed, settings.counting_calls(to_fit=False):
        future = None if rows is None else FutureRows(fitted, rows)
        problem = posed(fitted, replace(request, ambiguity=Nominal())).problem
        worlds = OfInputs(problem) if isinstance(problem, InputProblem) else OfScenarios(problem)
        shares = np.ones(problem.case_count)
        if future is not None:
            shares = future.resolved(worlds.differences(), worlds.parameters)
        first, second = worlds.savings(np.sqrt(shares))
        notes = clock.noted(())
    savings = (first + second) / 2
    error = np.hypot(savings.std() / np.sqrt(len(savings)), (first - second).mean() / 2)
    value = savings.mean() if problem.limits else max(savings.mean(), 0.0)
    return ValueOfInformation(float(value), float(error)), notes
