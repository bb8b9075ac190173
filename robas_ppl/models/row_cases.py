"""The fitted rows as cases to simulate. Rows with the same covariates may share one.

Each run of the model simulates a whole block of rows. With a block that holds each case many times
over, a year of weekdays takes a fiftieth of the runs.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.simulation.view import View


@dataclass(frozen=True)
class RowCases:
    """`case` is each row's; None if the view has one case for all the rows, or one for each."""

    view: View
    case: Array | None = None


_found: WeakKeyDictionary[Simulator, RowCases] = WeakKeyDictionary()


def of(model: Model, most_rows: int) -> RowCases:
    """With at most so many rows to a case, which is the same number at each call for one model.

    A case's simulations depend on its position. The cases are sorted, so that the rows get the same
    ones in whatever order they came.
    """
    if (simulator := model.simulator) not in _found:
        _found[simulator] = _sorted_cases(model, most_rows) or RowCases(simulator.view)
    return _found[simulator]


def _sorted_cases(model: Model, most_rows: int) -> RowCases | None:
    simulator = model.simulator
    if not (model.covariates and simulator.has_density):
        return None
    values = covariates.fitted(model)
    order = np.lexsort((*model.y.T, *values.T))
    is_first = np.r_[True, (values[order[1:]] != values[order[:-1]]).any(axis=1)]
    firsts, kind = np.flatnonzero(is_first), is_first.cumsum() - 1
    if not simulator.signature[order].matches(simulator.signature[order[firsts][kind]]):
        return None
    # The rows of one kind are dealt out among its cases.
    cases = np.ceil(np.bincount(kind) / most_rows).astype(int)
    case, place = np.empty(len(model), int), np.arange(len(model)) - firsts[kind]
    case[order] = (cases.cumsum() - cases)[kind] + place % cases[kind]
    view = simulator.once("cases", lambda: _tiled(simulator, order[firsts].repeat(cases)))
    return RowCases(view, case) if view else None


def _tiled(simulator: Simulator, rows: Array) -> View | None:
    """These rows, repeated to the full block's length so that they share its compiled code."""
    tiled = np.resize(rows, simulator.full.rows)
    block = simulator.alike(simulator.model.at_rows(tiled), slice(None), tiled)
    slots = np.arange(len(tiled) // len(rows) * len(rows)).reshape(-1, len(rows)).T
    return View(block, slots) if block else None
