"""`pm.ode` solves in Python, so each solution is kept for all the draws that share it."""

from functools import lru_cache
from typing import Any

import numpy as np
from pymc.ode import DifferentialEquation
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError

# Draws that share their parameters are made one after another, or in turns of a few dozen.
_KEPT_SOLUTIONS = 256


class _Remembered(Op):
    """The states of an ODE, from its initial state and parameters."""

    def __init__(self, solver: Apply) -> None:
        self.solver, self.solve = solver, lru_cache(_KEPT_SOLUTIONS)(self._solve)

    def _solve(self, *inputs: tuple[float, ...]) -> Array:
        outputs: list[list[Any]] = [[None] for _ in self.solver.outputs]
        self.solver.op.perform(self.solver, [np.array(values) for values in inputs], outputs)
        return outputs[0][0]

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.solver.outputs[0].type()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        # A copy, because the next operation may overwrite its input.
        outputs[0][0] = self.solve(*map(tuple, inputs)).copy()


def _require_one_direction(times: Array) -> None:
    steps = np.diff(times)
    if (steps < 0).any() and (steps > 0).any():
        turn = np.flatnonzero(steps * steps[steps != 0][0] < 0)[0]
        raise DataError(
            f"The times of the ODE must be in order, but {times[turn + 1]:g} follows "
            f"{times[turn]:g}. New times come after the fitted ones. For the fitted rows, pass "
            'given="observed". To hold rows out, use rolling origins.'
        )


def remembering(output: Variable) -> Variable:
    """The same graph, in which an ODE is not solved again at recent parameters."""
    nodes = {v.owner for v in ancestors([output]) if v.owner}
    solvers = [node for node in nodes if isinstance(node.op, DifferentialEquation)]
    for node in solvers:
        _require_one_direction(np.array([node.op.t0, *node.op.times]))
    swaps = {node.outputs[0]: _Remembered(node)(*node.inputs) for node in solvers}
    return clone_replace([output], swaps)[0]
