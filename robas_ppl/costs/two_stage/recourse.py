"""The least recourse cost of many scenarios at a fixed decision, without cvxpy.

Where the recourse matrix is fixed and the constraints are linear, the rows that are tight in one
scenario give a linear formula for the optimum of many others. A formula is used only where it
meets the optimality conditions. Other scenarios are solved together, as one block problem.
"""

from dataclasses import dataclass

import clarabel
import highspy
import numpy as np
from scipy import sparse

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SolverError, UnboundedError
from robas_ppl.costs.two_stage.form import Form

# The optimality conditions must hold to this share of the size of their terms.
_TOLERANCE = 1e-9
# A solver's decision may miss a constraint by about this share of the right-hand side.
_LOOSENING = 1e-7
# Each kept formula is tried on every scenario that is left, which at some number stops paying.
_MOST_FORMULAS = 400
# Formulas are no longer sought after this many in a row have served only their own scenario.
_PATIENCE = 25
# Scenarios in a block problem, which share one tolerance.
_BLOCK = 128


@dataclass
class _Formula:
    """`(y, multipliers) = (-c, b[tight]) @ inverse`."""

    tight: Array
    inverse: Array
    uses: int = 0


class Recourse:
    """Solves the scenarios of one form, and keeps the formulas that it finds."""

    def __init__(self, form: Form) -> None:
        self.form, self.P = form, form.P[form.size :, form.size :]
        fixed = not form.entries[1:, form.columns >= form.size].any()
        self.reusable = fixed and form.polyhedral and form.width > 0 and form.height > 0
        self.A = form.stacked(np.eye(1, len(form.b)), recourse=True).toarray()
        self.formulas: list[_Formula] = []

    def least(self, x: Array, features: Array) -> Array:
        """Each scenario's cost. At the first that has no recourse it stops, with infinity there."""
        b, c, offset = self.form.given(x, features)
        costs = np.full(len(b), np.nan)
        left = np.arange(len(b))
        if self.reusable and (features[:, 0] == 1).all():
            left = self._by_formulas(features, b, c, costs)
        blocks = [left[first : first + _BLOCK] for first in range(0, len(left), _BLOCK)]
        while blocks:
            block = blocks.pop()
            solution = self._solve(features[block], b[block], c[block])
            if solution.status == clarabel.SolverStatus.Solved:
                costs[block] = self._cost(np.reshape(solution.x, c[block].shape), c[block])
            elif len(block) > 1:
                blocks += np.array_split(block, 2)
            else:
                costs[block] = self._on_the_edge(features[block], b[block], c[block])
                if np.isinf(costs[block[0]]):
                    break
        return costs + offset

    def _cost(self, y: Array, c: Array) -> Array:
        return ((c + y @ self.P / 2) * y).sum(axis=1)

    def _by_formulas(self, features: Array, b: Array, c: Array, costs: Array) -> Array:
        """Fill in `costs` where a formula serves, and return the other positions."""
        left, unserved, misses = np.random.default_rng(0).permutation(len(b)), [], 0
        self.formulas.sort(key=lambda formula: -formula.uses)
        del self.formulas[_MOST_FORMULAS:]
        for formula in self.formulas:
            if not len(left):
                break
            left = self._apply(formula, left, b, c, costs)
        while len(left) and misses < _PATIENCE:
            at, before = left[0], len(left)
            found = self._formula(features[at], b[at], c[at])
            if found is not None:
                left = self._apply(found, left, b, c, costs)
                if len(left) < before:
                    self.formulas.append(found)
            misses = 0 if len(left) < before - 1 else misses + 1
            if len(left) and left[0] == at:
                unserved.append(at)
                left = left[1:]
        return np.r_[left, np.array(unserved, int)]

    def _apply(self, formula: _Formula, left: Array, b: Array, c: Array, costs: Array) -> Array:
        """Fill in the scenarios at which the formula is optimal, and return the others."""
        width, zero, tight = self.form.width, self.form.cones.zero, formula.tight
        b, c = b[left], c[left]
        solved = np.c_[-c, b[:, tight]] @ formula.inverse
        y, multipliers = solved[:, :width], solved[:, width:]
        slack = b - y @ self.A.T
        slack[:, tight] = -np.abs(slack[:, tight])
        # Each row is judged on its own terms, so that one huge bound excuses no other row.
        size = np.abs(b) + np.abs(y).max(axis=1, keepdims=True) * np.abs(self.A).max(axis=1)
        at = np.flatnonzero((slack >= -_TOLERANCE * size).all(axis=1))
        gradient = c[at] + y[at] @ self.P
        allowed = _TOLERANCE * (np.abs(gradient) + np.abs(c[at])).max(axis=1, keepdims=True)
        multipliers = multipliers[at]
        multipliers[:, zero:] = np.maximum(multipliers[:, zero:], 0.0)
        at = at[(np.abs(gradient + multipliers @ self.A[tight]) <= allowed).all(axis=1)]
        costs[left[at]] = self._cost(y[at], c[at])
        formula.uses += len(at)
        return np.delete(left, at)

    def _formula(self, features: Array, b: Array, c: Array) -> _Formula | None:
        """From one scenario's optimum: `Py + A'm = -c` and `Ay = b`, over its tight rows."""
        if self.P.any():
            solution = self._solve(features[None], b[None], c[None])
            is_tight = np.array(solution.z) > np.array(solution.s)
        else:
            is_tight = self._nonbasic_rows(b, c)
        is_tight[: self.form.cones.zero] = True
        A = self.A[is_tight]
        system = np.block([[self.P, A.T], [A, np.zeros((len(A), len(A)))]])
        return _Formula(np.flatnonzero(is_tight), np.linalg.pinv(system)) if system.any() else None

    def _nonbasic_rows(self, b: Array, c: Array) -> Array:
        """The rows that define an optimal vertex; none if there is no optimum."""
        solver, A = highspy.Highs(), sparse.csr_array(self.A)
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("presolve", "off")
        free = np.full(len(c), np.inf)
        solver.addVars(len(c), -free, free)
        solver.changeColsCost(len(c), np.arange(len(c)), c)
        lower = np.where(np.arange(len(b)) < self.form.cones.zero, b, -np.inf)
        solver.addRows(len(b), lower, b, A.nnz, A.indptr[:-1], A.indices, A.data)
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return np.zeros(len(b), bool)
        return np.array(
            [s != highspy.HighsBasisStatus.kBasic for s in solver.getBasis().row_status]
        )

    def _solve(self, features: Array, b: Array, c: Array) -> clarabel.DefaultSolution:
        kinds = self.form.cones
        cones = [clarabel.ZeroConeT(kinds.zero), clarabel.NonnegativeConeT(kinds.nonneg)]
        cones += [clarabel.SecondOrderConeT(size) for size in kinds.second_order]
        cones += [clarabel.ExponentialConeT()] * kinds.exponential
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.direct_solve_method = False, "qdldl"
        settings.tol_infeas_rel = 1e-12
        P = sparse.kron(sparse.eye_array(len(b)), sparse.csc_array(np.triu(self.P)), "csc")
        A = self.form.stacked(features, recourse=True)
        return clarabel.DefaultSolver(P, c.ravel(), A, b.ravel(), cones * len(b), settings).solve()

    def _on_the_edge(self, features: Array, b: Array, c: Array) -> float:
        """The cost of a scenario that did not solve, with room for the decision's rounding."""
        cones, loosened = self.form.cones, b.copy()
        linear = slice(cones.zero, cones.zero + cones.nonneg)
        sizes = np.abs(features @ self.form.b)[0]
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        loosened[:, linear] += _LOOSENING * (sizes[linear] + usual)
        solution = self._solve(features, loosened, c)
        status = str(solution.status)
        if status.endswith("Solved"):
            return float(self._cost(np.reshape(solution.x, c.shape), c)[0])
        if status.endswith("PrimalInfeasible"):
            return np.inf
        if status.endswith("DualInfeasible"):
            raise UnboundedError(
                "The cost of second falls without limit. Bound its variables, as with "
                "cp.Variable(nonneg=True)."
            )
        raise SolverError(
            f"A scenario's recourse could not be solved ({status}). Express the cost and the data "
            "in units nearer to one; with Wasserstein, give support=Box(lower, upper)."
        )
