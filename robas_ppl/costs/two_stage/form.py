"""The user's second stage as matrices, for many scenarios at once.

With `z = (x, y)`, the decision and then the recourse, each scenario's problem is

    min over y of  z'Pz / 2 + c'z + offset    subject to    b - Az in the cones.

`A`, `b`, `c` and `offset` are affine in the scenario's features, and `P` is constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from robas_ppl.core import quiet
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError

if TYPE_CHECKING:
    import cvxpy as cp

Second: TypeAlias = Callable[
    ["cp.Expression", Array], "tuple[cp.Expression, Sequence[cp.Constraint]]"
]

# Scenarios that were compiled one by one have a feature each, so a form holds only this many.
_GROUP = 300


class Cones(NamedTuple):
    """The rows of each kind, in this order. An exponential cone has three."""

    zero: int
    nonneg: int
    second_order: tuple[int, ...]
    exponential: int


class Matrices(NamedTuple):
    """One scenario's problem."""

    A: Array
    b: Array
    c: Array
    offset: float
    P: Array
    cones: Cones


@dataclass(frozen=True)
class Form:
    """`features @ b` is each scenario's `b`, and so on. `entries` are A's at `rows, columns`."""

    size: int
    rows: Array
    columns: Array
    entries: Array
    b: Array
    c: Array
    offset: Array
    P: Array
    cones: Cones

    @classmethod
    def of(cls, terms: Sequence[Matrices], size: int) -> Form:
        """The form with one feature for each of these terms; `size` is that of `x`."""
        A = np.array([term.A for term in terms])
        rows, columns = np.nonzero(A.any(axis=0))
        b, c, offset = (np.array([getattr(t, n) for t in terms]) for n in ("b", "c", "offset"))
        return cls(
            size, rows, columns, A[:, rows, columns], b, c, offset, terms[0].P, terms[0].cones
        )

    @property
    def height(self) -> int:
        return self.b.shape[1]

    @property
    def width(self) -> int:
        """The number of recourse variables."""
        return self.c.shape[1] - self.size

    @property
    def polyhedral(self) -> bool:
        return self.height == self.cones.zero + self.cones.nonneg

    @cached_property
    def root(self) -> Array:
        """`z'Pz / 2` is the squared length of `z @ root`."""
        values, vectors = np.linalg.eigh(self.P)
        kept = values > len(values) * np.finfo(float).eps * values.max()
        return vectors[:, kept] * np.sqrt(values[kept] / 2)

    def stacked(self, features: Array, *, recourse: bool) -> sparse.csc_array:
        """The scenarios' columns of `A`: for `y` down a diagonal, or for `x` one below another."""
        chosen = (self.columns >= self.size) == recourse
        scenario = np.arange(len(features))[:, None]
        rows = scenario * self.height + self.rows[chosen]
        columns = np.broadcast_to(self.columns[chosen], rows.shape)
        if recourse:
            columns = columns - self.size + scenario * self.width
        shape = len(features) * self.height, len(features) * self.width if recourse else self.size
        entries = features @ self.entries[:, chosen]
        return sparse.csc_array((entries.ravel(), (rows.ravel(), columns.ravel())), shape)

    def given(self, x: Array, features: Array) -> tuple[Array, Array, Array]:
        """Each scenario's `b`, `c` and `offset` in the problem over `y` alone."""
        n, of_x = self.size, self.columns < self.size
        b = self.b.copy()
        np.subtract.at(b.T, self.rows[of_x], (self.entries[:, of_x] * x[self.columns[of_x]]).T)
        offset = features @ (self.offset + self.c[:, :n] @ x) + x @ self.P[:n, :n] @ x / 2
        return features @ b, features @ self.c[:, n:] + self.P[n:, :n] @ x, offset


class SecondStage:
    """`second`, compiled once if it takes a cvxpy Parameter for `xi`, and else per scenario.

    The features are `(1, xi)` in the first case, and in the second say which scenario it is.
    """

    def __init__(self, second: Second, shape: tuple[int, ...], rows: Array) -> None:
        import cvxpy as cp

        self.second, self.shape = second, shape
        self.x = cp.Variable(int(np.prod(shape)))
        self._compiled: dict[bytes, Matrices] = {}
        examples = [self._problem(row) for row in rows]
        self._matrices(examples[0])
        self.shared = self._traced(rows, examples)

    def forms(self, points: Array) -> Iterator[tuple[Array, Form, Array]]:
        """Groups of points that share a form: their positions, the form, and their features."""
        if self.shared is not None:
            yield np.arange(len(points)), self.shared, np.c_[np.ones(len(points)), points]
            return
        groups: dict[tuple[object, ...], list[tuple[int, Matrices]]] = {}
        for at, point in enumerate(points):
            if point.tobytes() not in self._compiled:
                self._compiled[point.tobytes()] = self._matrices(self._problem(point.copy()))
            one = self._compiled[point.tobytes()]
            groups.setdefault((one.cones, one.P.tobytes()), []).append((at, one))
        for group in groups.values():
            for first in range(0, len(group), _GROUP):
                positions, terms = zip(*group[first : first + _GROUP], strict=True)
                yield np.array(positions), Form.of(terms, self.x.size), np.eye(len(terms))

    def _problem(self, xi: Array | cp.Parameter) -> cp.Problem:
        """One scenario's problem, or the error that says what is wrong with `second`."""
        import cvxpy as cp

        try:
            with quiet.ignoring():
                made = self.second(cp.reshape(self.x, self.shape, order="C"), xi)
        except Exception as error:
            raise SettingError(
                f"second failed with x of shape {self.shape} and xi of shape {xi.shape}: {error}. "
                "It sees one scenario. Use cvxpy functions on x and on your variables."
            ) from error
        if not (
            isinstance(made, tuple | list)
            and len(made) == 2
            and isinstance(made[1], tuple | list)
            and all(isinstance(item, cp.Constraint) for item in made[1])
        ):
            raise SettingError(
                "second must return (cost, constraints): a cvxpy scalar and a list of cvxpy "
                "constraints, which may be empty."
            )
        cost, constraints = scalar("second", made[0]), list(made[1])
        if not all(item.is_dcp() for item in constraints):
            raise SettingError(
                "A constraint of second is not convex in x and the recourse together, by cvxpy's "
                "rules. Rewrite it with convex atoms, and no product of x and a variable."
            )
        # The sum keeps every entry of x among the columns. `_matrices` takes it off again.
        problem = cp.Problem(cp.Minimize(cost + cp.sum(self.x)), constraints)
        if problem.is_mixed_integer():
            raise SettingError(
                "second makes integer or boolean variables, so its cost is not convex in x. Make "
                "them continuous, or move them to the first stage with integer=True."
            )
        return problem

    def _matrices(self, problem: cp.Problem) -> Matrices:
        with quiet.ignoring():
            data, _, inverse = problem.get_problem_data("CLARABEL")
        dims, count = data["dims"], len(data["c"])
        cones = Cones(dims.zero, dims.nonneg, tuple(dims.soc), dims.exp)
        if len(data["b"]) != dims.zero + dims.nonneg + sum(dims.soc) + 3 * dims.exp:
            raise SettingError(
                "second needs semidefinite or power cones. Write it with linear, quadratic, "
                "second-order and exponential terms."
            )
        of_x = data["param_prob"].var_id_to_col[self.x.id] + np.arange(self.x.size)
        order = np.r_[of_x, np.delete(np.arange(count), of_x)]
        c = data["c"][order] - (np.arange(count) < self.x.size)
        P = data["P"].toarray()[np.ix_(order, order)] if "P" in data else np.zeros((count, count))
        # An infinite bound is no constraint, and becomes the row `0 <= 1`.
        free = np.isposinf(data["b"])
        A, b = data["A"].toarray()[:, order] * ~free[:, None], np.where(free, 1.0, data["b"])
        return Matrices(A, b, c, float(inverse[-1]["offset"]), P, cones)

    def _traced(self, rows: Array, examples: list[cp.Problem]) -> Form | None:
        """The form of every scenario. cvxpy's rules for parameters prove it affine in `xi`.

        Probing with numbers could not: a kink may lie beyond the last probe.
        """
        import cvxpy as cp

        xi = cp.Parameter(rows.shape[1])
        try:
            problem = self._problem(xi)
        except SettingError:
            return None
        if not problem.is_dpp():
            return None
        for row, example in zip(rows, examples, strict=True):
            # `*` between two vectors means one thing to NumPy and another to cvxpy.
            xi.value = row
            traced, direct = _fingerprint(problem), _fingerprint(example)
            if traced.shape != direct.shape or not np.allclose(traced, direct, 1e-10, 0, True):
                return None
        terms = []
        for value in np.vstack([np.zeros(xi.size), np.eye(xi.size)]):
            xi.value = value
            terms.append(self._matrices(problem))
        base = terms[0]
        if any((term.P != base.P).any() for term in terms):
            return None
        slopes = [
            t._replace(
                A=t.A - base.A, b=t.b - base.b, c=t.c - base.c, offset=t.offset - base.offset
            )
            for t in terms[1:]
        ]
        return Form.of([base, *slopes], self.x.size)


def scalar(name: str, made: cp.Expression | float) -> cp.Expression:
    """The cost that `first` or `second` returned, if it is one convex number."""
    import cvxpy as cp

    if isinstance(made, int | float | np.number):
        made = cp.Constant(made)
    if not isinstance(made, cp.Expression) or made.size != 1:
        raise SettingError(
            f"The cost of {name} must be a cvxpy scalar, not {type(made).__name__} of shape "
            f"{getattr(made, 'shape', ())}. Add its terms up with cp.sum."
        )
    if not made.is_convex():
        raise SettingError(
            f"The cost of {name} is not convex by cvxpy's rules. Rewrite it with convex atoms, "
            "and no product of two variables."
        )
    return cp.sum(made)


def _fingerprint(problem: cp.Problem) -> Array:
    """The objective and both sides of every constraint, at fixed values of the variables."""
    rng = np.random.default_rng(0)
    for variable in sorted(problem.variables(), key=lambda variable: variable.id):
        variable.save_value(rng.uniform(1, 2, variable.shape))
    parts = [side for item in (problem.objective, *problem.constraints) for side in item.args]
    with np.errstate(all="ignore"):
        return np.concatenate([np.ravel(part.value) for part in parts])
