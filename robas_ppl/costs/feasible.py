"""The feasible set of a decision: bounds, linear rows, and any other cvxpy constraints."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robas_ppl.data import Array
from robas_ppl.errors import SettingError


@dataclass(frozen=True)
class Feasible:
    """`lower <= x <= upper`, `rows @ x <= limits` (`==` where `equal`), and `other(x)`."""

    lower: Array
    upper: Array
    integer: Array
    rows: Array
    limits: Array
    equal: Array
    other: Callable[[Any], list[Any]] | None = None

    @classmethod
    def box(cls, lower: Array, upper: Array, integer: bool = False) -> "Feasible":
        size = len(lower)
        empty = np.empty((0, size)), np.empty(0), np.empty(0, bool)
        return cls(lower, upper, np.full(size, integer), *empty)

    @classmethod
    def free(cls, size: int, integer: bool = False) -> "Feasible":
        return cls.box(np.full(size, -np.inf), np.full(size, np.inf), integer)

    def with_rows(self, rows: Array, limits: Array, equal: bool = False) -> "Feasible":
        return replace(
            self,
            rows=np.vstack([self.rows, rows]),
            limits=np.r_[self.limits, limits],
            equal=np.r_[self.equal, np.full(len(limits), equal)],
        )

    def with_helpers(self, count: int) -> "Feasible":
        """Append free continuous variables."""
        size, other = len(self.lower), self.other
        return replace(
            self,
            lower=np.r_[self.lower, np.full(count, -np.inf)],
            upper=np.r_[self.upper, np.full(count, np.inf)],
            integer=np.r_[self.integer, np.zeros(count, bool)],
            rows=np.pad(self.rows, ((0, 0), (0, count))),
            other=other and (lambda x: other(x[:size])),
        )

    def with_constraints(self, build: Any, shape: tuple[int, ...]) -> "Feasible":
        """Add the user's constraints. Linear ones become rows, which keeps the fast solvers."""
        if build is None:
            return self
        import cvxpy as cp

        def other(x: Any) -> list[Any]:
            made = build(cp.reshape(x, shape, order="C"))
            return list(made) if isinstance(made, list | tuple) else [made]

        x = cp.Variable(len(self.lower))
        made = other(x)
        if not all(isinstance(item, cp.Constraint) and item.is_dcp() for item in made):
            raise SettingError(
                "constraints must return a list of convex cvxpy constraints, such as "
                f"lambda x: [prices @ x <= budget], but it returned {[str(c) for c in made]}."
            )
        linear = (cp.constraints.Equality, cp.constraints.Inequality)
        if not all(
            isinstance(item, linear)
            and item.expr.is_affine()
            and {variable.id for variable in item.variables()} == {x.id}
            for item in made
        ):
            return replace(self, other=other)
        result = self
        for item in made:
            x.value = np.zeros(x.size)
            rows = _dense(item.expr.grad[x]).reshape(x.size, -1).T
            limits = -np.ravel(item.expr.value, order="F")
            equal = isinstance(item, cp.constraints.Equality)
            binding = equal | (limits < np.inf)
            result = result.with_rows(rows[binding], limits[binding], equal)
        return result

    def constraints(self, x: Any, scale: Array) -> list[Any]:
        """The set as cvxpy constraints, each in units of order one. Integrality is left out."""
        rows, limits = self.inequalities(scale)
        made = [rows @ x <= limits] if len(rows) else []
        rows, limits = self.equalities(scale)
        made += [rows @ x == limits] if len(rows) else []
        return made + (self.other(x) if self.other else [])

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


def _dense(gradient: Any) -> Array:
    return gradient.toarray() if hasattr(gradient, "toarray") else np.asarray(gradient)


def _normalised(rows: Array, limits: Array, scale: Array) -> tuple[Array, Array]:
    size = np.abs(rows * scale).max(axis=1, initial=0.0)
    size[size == 0] = 1.0
    return rows / size[:, None], limits / size
