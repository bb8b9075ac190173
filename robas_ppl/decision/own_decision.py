"""Read a decision that the user made, check it against the cost's constraints, and price it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import optimize

from robas_ppl.core.data import Array, Axis, Table, align, read_with_gaps
from robas_ppl.core.errors import DataError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.costs.base import Cost, Enumerable, Loss
from robas_ppl.radius.base import Choice
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# A constraint may be missed by this share of its terms' size, as by a solver's default accuracy.
_SLACK = 1e-4
# A CVaR's threshold is found to this share of the range of the costs.
_THRESHOLD_ACCURACY = 1e-6


def numbers(name: str, returned: object, hint: str = "") -> Table:
    if isinstance(returned, Mapping) and all(np.ndim(v) == 0 for v in returned.values()):
        returned = pd.Series({label: np.asarray(v).item() for label, v in returned.items()})
    table = None if returned is None else read_with_gaps(name, returned)
    if table is None or not table.numeric:
        raise DataError(f"{name} is {returned!r:.60}, but it must be numbers.{hint}")
    return table


def in_order(
    name: str, table: Table, axes: tuple[Axis, ...], rows: Axis | None, hint: str = ""
) -> Array:
    """The values as `(decisions, entries)`, matched by label where they have labels."""
    # A decision that is one number may come with or without a dimension of length one.
    single = all(axis.size == 1 for axis in axes)
    one_row = Axis("row", 1)
    layouts = [axes] if rows is None else [axes, (rows, *axes)]
    if single:
        layouts = [(one_row,), (one_row, one_row)]
        if rows is not None:
            layouts += [(rows,), (rows, one_row)]
    for layout in layouts:
        if table.values.shape == tuple(axis.size for axis in layout):
            values = table.values.astype(float)
            values = values[align(name, table.index, layout[0])]
            if len(layout) > 1:
                values = values[:, align(name, table.columns, layout[1])]
            return values.reshape(-1, int(np.prod([axis.size for axis in axes])))
    shape = () if single else tuple(axis.size for axis in axes)
    wanted = "one number" if single else f"shape {shape}"
    if not single and axes[-1].labels is not None:
        wanted += f", for {list(axes[-1].labels)[:12]}"
    if rows is not None:
        wanted += f"; or shape {(rows.size, *shape)}, with a decision for each row"
    raise DataError(f"{name} has shape {table.values.shape}. Give {wanted}.{hint}")


def with_helpers(decision: Array, loss: Loss) -> Array:
    """The loss's `x`: the decision within its bounds, and then any helper variables."""
    return loss.project(np.r_[decision, np.zeros(loss.size - len(decision))])


def broken(decision: Array, loss: Loss) -> str:
    """What is wrong with a decision, if anything."""
    x = with_helpers(decision, loss)
    feasible, slack = loss.feasible, _SLACK * max(np.abs(decision).max(), 1.0)
    if (np.abs(x[: len(decision)] - decision) > slack).any():
        return "is outside the cost's bounds. Clip it to them."
    if isinstance(loss, Enumerable) and not loss.options.holds(x[0]):
        pack, smallest = loss.options.pack, loss.options.smallest
        return f"is not 0 or a whole multiple of {pack} from {smallest} up. Round it."
    if (np.abs(x - np.round(x))[feasible.integer] > _SLACK).any():
        return "is not whole, but the cost has integer=True. Round it."
    excess = feasible.rows @ x - feasible.limits
    excess = np.where(feasible.equal, np.abs(excess), excess)
    breaks = (excess > _SLACK * (np.abs(feasible.rows) @ np.abs(x))).any()
    if feasible.other is not None:
        import cvxpy as cp

        # A constraint with variables of its own would take a solver to judge.
        plain = [item for item in feasible.other(cp.Constant(x)) if not item.variables()]
        breaks = breaks or any(np.any(item.violation() > slack) for item in plain)
    if breaks:
        return "breaks the cost's constraints, such as a budget or weights that sum to one."
    return ""


def read(x: object, loss: Loss, cases: Axis | None) -> Array:
    """The decision for each case, `(case, entry)`. One decision may serve all the cases."""
    decisions = in_order("x", numbers("x", x), loss.axes, cases)
    if not np.isfinite(decisions).all():
        raise DataError("x has missing or infinite values. Give every entry of the decision.")
    return np.broadcast_to(decisions, (cases.size if cases else 1, decisions.shape[1]))


def priced(program: Program, decision: Array, best: Choice, cost: Cost) -> Choice:
    """At the radius of the `best` decision."""
    x = with_helpers(decision, program.loss)
    x[: len(decision)] = decision
    if cost._risk_measure and len(x) > len(decision):
        x = _with_best_threshold(program, x, best.radius)
    notes: tuple[Note, ...] = ()
    if fault := broken(decision, program.loss):
        text = f"x is priced as given, but it {fault.split('.')[0]}."
        notes = (Note(Kind.INFEASIBLE_DECISION, text),)
    worst = _worst_case(program, x, best.radius)
    solution = Solution(x, worst, best.solution.bound, approximate=best.solution.approximate)
    return Choice(best.radius, solution, notes)


def _worst_case(program: Program, x: Array, radius: float) -> WorstCase:
    if program.is_centre(radius):
        return program.at_centre(x)
    return program.worst_case(x, radius)


def _with_best_threshold(program: Program, x: Array, radius: float) -> Array:
    """The worst case of a CVaR is convex in its threshold, which is the last entry of `x`."""

    def value(threshold: float) -> float:
        return _worst_case(program, np.r_[x[:-1], threshold], radius).value

    # The worst distribution may reach costs that no scenario has.
    costs = program.loss.realised(x, program.scenarios.points)
    span = float(np.ptp(costs)) or 1.0
    found = optimize.minimize_scalar(
        value, (np.median(costs), costs.max() + span), options={"xtol": _THRESHOLD_ACCURACY}
    )
    return np.r_[x[:-1], found.x]


def realised(loss: Loss, xs: Sequence[Array], rows: Array) -> Array:
    """What each row costs under its own decision, or under the one decision."""
    if len(xs) == 1:
        return loss.realised(xs[0], rows)
    return np.concatenate([loss.realised(x, row[None]) for x, row in zip(xs, rows, strict=True)])
