"""The extensive form: each scenario's cost as a cvxpy expression, in recourse of its own.

Every solver minimises something that rises with each scenario's cost, so it chooses the best
recourse along with `x`. The constraints travel inside the expression, as an indicator function.
This module imports cvxpy, so import it only where it is used.
"""

import cvxpy as cp
import numpy as np
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.transforms.indicator import indicator

from robas_ppl.core.data import Array
from robas_ppl.costs.two_stage.form import Form


class _Subject(indicator):
    """An indicator that leaves a linear program one, and trusts the solver's feasibility."""

    def is_pwl(self) -> bool:
        return all(item.expr.is_affine() for item in self.args)

    @property
    def value(self) -> float:
        return 0.0

    @property
    def domain(self) -> list[cp.Constraint]:
        return list(self.args)


CANON_METHODS[_Subject] = CANON_METHODS[indicator]


def costs(
    form: Form, features: Array, x: cp.Expression, unit: float, scale: float
) -> cp.Expression:
    """Each scenario's cost over `unit`. `scale` is the usual size of a recourse variable."""
    count, n = len(features), form.size
    c = features @ form.c / unit
    cost = c[:, :n] @ x + features @ form.offset / unit
    slack = ((features @ form.b).ravel() - form.stacked(features, recourse=False) @ x) / scale
    root = form.root / np.sqrt(unit)
    rooted = np.ones((count, 1)) @ cp.reshape(x @ root[:n], (1, -1), "C") if root.size else 0
    if form.width:
        flat = cp.Variable(count * form.width)
        y = cp.reshape(flat, (count, form.width), "C")
        cost += cp.sum(cp.multiply(scale * c[:, n:], y), axis=1)
        slack -= form.stacked(features, recourse=True) @ flat
        if root.size:
            rooted += y @ (scale * root[n:])
    if root.size:
        cost += cp.sum(cp.square(rooted), axis=1)
    if not form.height:
        return cost
    return cost + _Subject(_in_cones(form, cp.reshape(slack, (count, form.height), "C")))


def _in_cones(form: Form, slack: cp.Expression) -> list[cp.Constraint]:
    cones, made = form.cones, []
    at = cones.zero + cones.nonneg
    if cones.zero:
        made.append(slack[:, : cones.zero] == 0)
    if cones.nonneg:
        made.append(slack[:, cones.zero : at] >= 0)
    for size in cones.second_order:
        made.append(cp.norm(slack[:, at + 1 : at + size], 2, axis=1) <= slack[:, at])
        at += size
    if cones.exponential:
        # `v exp(u / v) <= w` is `u + v log(v / w) <= 0`.
        u, v, w = (slack[:, at + i :: 3] for i in range(3))
        made.append(u + cp.rel_entr(v, w) <= 0)
    return made
