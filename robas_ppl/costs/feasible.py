"""The feasible set of a decision: bounds, linear rows, and any other cvxpy constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from robas_ppl.core.data import Array
from robas_ppl.core.errors import RobasError, SettingError

if TYPE_CHECKING:
    import cvxpy as cp

# The user's `constraints` argument.
Constraints: TypeAlias = Callable[["cp.Expression"], "cp.Constraint | Sequence[cp.Constraint]"]

# The error that rounding may leave in `rows @ x`, relative to the sum of its terms' sizes.
_ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Feasible:
    """`lower <= x <= upper`, `rows @ x <= limits` (`==` where `equal`), and `other(x)`.

    With `switched`, `other` has boolean or integer variables of its own, here called switches.
    """

    lower: Array
    upper: Array
    integer: Array
    rows: Array
    limits: Array
    equal: Array
    other: Callable[[cp.Expression], list[cp.Constraint]] | None = None
    switched: bool = False

    @classmethod
    def box(cls, lower: Array, upper: Array, integer: bool = False) -> Feasible:
        size = len(lower)
        return cls(
            lower,
            upper,
            integer=np.full(size, integer),
            rows=np.empty((0, size)),
            limits=np.empty(0),
            equal=np.empty(0, bool),
        )

    @classmethod
    def free(cls, size: int, integer: bool = False) -> Feasible:
        return cls.box(np.full(size, -np.inf), np.full(size, np.inf), integer)

    @property
    def discrete(self) -> bool:
        """Whether anything must be an integer, so that the set is not convex."""
        return self.switched or bool(self.integer.any())

    def with_rows(self, rows: Array, limits: Array, equal: bool = False) -> Feasible:
        return replace(
            self,
            rows=np.vstack([self.rows, rows]),
            limits=np.r_[self.limits, limits],
            equal=np.r_[self.equal, np.full(len(limits), equal)],
        )

    def with_helpers(self, count: int) -> Feasible:
        """Append free continuous variables."""
        size, other = len(self.lower), self.other
        return replace(
            self,
            lower=np.r_[self.lower, np.full(count, -np.inf)],
            upper=np.r_[self.upper, np.full(count, np.inf)],
            integer=np.r_[self.integer, np.zeros(count, bool)],
            rows=np.pad(self.rows, ((0, 0), (0, count))),
            other=None if other is None else lambda x: other(x[:size]),
        )

    def with_constraints(
        self, build: Constraints | None, shape: tuple[int, ...], labels: pd.Index | None = None
    ) -> Feasible:
        """Add the user's constraints. Linear ones become rows, which keeps the fast solvers."""
        if build is None:
            return self
        import cvxpy as cp

        from robas_ppl.costs.labelled import labelled

        def other(x: cp.Expression) -> list[cp.Constraint]:
            made = listed_constraints(
                build, labelled(x, labels) if len(shape) == 1 else cp.reshape(x, shape, order="C")
            )
            if not all(isinstance(item, cp.Constraint) and item.is_dcp() for item in made):
                raise SettingError(
                    "constraints must return a list of convex cvxpy constraints, such as "
                    f"lambda x: [prices @ x <= budget], but it returned {[str(c) for c in made]}."
                )
            return [item.tree_copy() for item in made]  # the copies have no labels

        x = cp.Variable(len(self.lower))
        made = other(x)
        linear = (cp.constraints.Equality, cp.constraints.Inequality)
        if not all(
            isinstance(item, linear)
            and item.expr.is_affine()
            and {variable.id for variable in item.variables()} == {x.id}
            for item in made
        ):
            return replace(self, other=other, switched=bool(_switches(made)))
        result = self
        for item in made:
            # The constraint is `expr <= 0` or `expr == 0`, and `expr = grad @ x + expr(0)`.
            x.value = np.zeros(x.size)
            rows = _dense(item.expr.grad[x]).reshape(x.size, -1).T
            limits = -np.ravel(item.expr.value, order="F")
            equal = isinstance(item, cp.constraints.Equality)
            binding = equal | (limits < np.inf)
            result = result.with_rows(rows[binding], limits[binding], equal)
        return result

    def constraints(
        self, x: cp.Expression, scale: Array
    ) -> tuple[list[cp.Constraint], list[cp.Expression]]:
        """The set as cvxpy constraints, and its switches as vectors. Integrality is left out.

        Bounds and rows are in units of order one.
        """
        made = []
        rows, limits = self.inequalities(scale)
        if len(rows):
            made.append(rows @ x <= limits)
        rows, limits = self.equalities(scale)
        if len(rows):
            made.append(rows @ x == limits)
        if self.other is None:
            return made, []
        other, switches = _relaxed(self.other(x))
        return made + [_in_units_of_its_limit(item) for item in other], switches

    def contains(self, x: Array, like: Array | None = None) -> bool:
        """Whether `x` is surely in the set. It is not where that takes a solver to tell.

        It may miss a row by as much as `like`, a solver's decision, does.
        """

        def misses(point: Array) -> Array:
            excess = self.rows @ point - self.limits
            return np.where(self.equal, np.abs(excess), np.maximum(excess, 0.0))

        allowed = _ROUNDING * (np.abs(self.rows) @ np.abs(x))
        if like is not None:
            allowed += misses(like)
        if (
            (misses(x) > allowed).any()
            or (x != self.clean(x)).any()
            or (x != np.round(x))[self.integer].any()
        ):
            return False
        if self.other is None:
            return True
        import cvxpy as cp

        with np.errstate(all="ignore"):
            return all(
                not item.variables() and np.all(item.violation() <= 0)
                for item in self.other(cp.Constant(x))
            )

    def inequalities(self, scale: Array) -> tuple[Array, Array]:
        """Bounds and inequality rows, normalised for variables of the given scale."""
        identity = np.eye(len(scale))
        rows = np.vstack([-identity, identity, self.rows[~self.equal]])
        limits = np.r_[-self.lower, self.upper, self.limits[~self.equal]]
        return _normalised(rows[limits < np.inf], limits[limits < np.inf], scale)

    def equalities(self, scale: Array) -> tuple[Array, Array]:
        return _normalised(self.rows[self.equal], self.limits[self.equal], scale)

    def clean(self, x: Array) -> Array:
        return np.clip(x, self.lower, self.upper) + 0.0


def listed_constraints(build: Callable[[Any], Any], x: object) -> list[Any]:
    """What the user's `constraints` returns for `x`, as a list with no number missing."""
    import cvxpy as cp

    try:
        made = build(x)
        made = list(made) if isinstance(made, list | tuple | Iterator) else [made]
    except RobasError:
        raise
    except Exception as error:
        raise SettingError(
            f"constraints failed with {error!r}. Use cvxpy's functions on x, arrays of its shape, "
            "and <=, >= or ==."
        ) from error
    for item in made:
        if isinstance(item, cp.FiniteSet):
            raise SettingError(
                "constraints cannot use FiniteSet. Write x[i] == values @ z and sum(z) == 1, with "
                "z = cp.Variable(len(values), boolean=True)."
            )
        leaves = item.constants() + item.parameters() if isinstance(item, cp.Constraint) else []
        if any(leaf.value is None or np.isnan(_dense(leaf.value)).any() for leaf in leaves):
            raise SettingError(
                "A constraint has a NaN, or a Parameter with no value. Give each a number."
            )
    return made


def _in_units_of_its_limit(item: cp.Constraint) -> cp.Constraint:
    """A solver rescales a linear row itself, but not the inside of `sum_squares(x) <= 1e16`."""
    import cvxpy as cp

    from robas_ppl.costs.rescale import divided

    if not isinstance(item, cp.constraints.Inequality) or item.expr.is_affine():
        return item
    limits = [np.abs(side.value).min() for side in item.args if side.is_constant()]
    return divided(item.expr, limits[0]) <= 0 if limits and 1 < limits[0] < np.inf else item


def _switches(constraints: list[cp.Constraint]) -> list[cp.Variable]:
    """The variables of these constraints that have boolean or integer entries."""
    found = {variable.id: variable for item in constraints for variable in item.variables()}
    return [v for v in found.values() if v.attributes["boolean"] or v.attributes["integer"]]


def _relaxed(constraints: list[cp.Constraint]) -> tuple[list[cp.Constraint], list[cp.Expression]]:
    """The constraints on continuous copies of their switches, and the entries to keep integer."""
    import cvxpy as cp

    copies, limits, integer_entries = {}, [], []
    for switch in _switches(constraints):
        copy = copies[id(switch)] = cp.Variable(switch.shape)
        limits += switch.domain
        for kind, at in (("boolean", switch.boolean_idx), ("integer", switch.integer_idx)):
            if switch.attributes[kind]:
                marked = copy if switch.attributes[kind] is True else copy[tuple(at)]
                integer_entries.append(cp.vec(marked, order="C"))
                if kind == "boolean":
                    limits += [marked >= 0, marked <= 1]
    if not copies:
        return constraints, []
    return [item.tree_copy(copies) for item in constraints + limits], integer_entries


def _dense(value: sparse.sparray | Array | float) -> Array:
    """cvxpy's gradients and constants may be sparse."""
    return sparse.csr_array(value).toarray() if sparse.issparse(value) else np.asarray(value)


def _normalised(rows: Array, limits: Array, scale: Array) -> tuple[Array, Array]:
    size = np.abs(rows * scale).max(axis=1, initial=0.0)
    size[size == 0] = 1.0
    return rows / size[:, None], limits / size
