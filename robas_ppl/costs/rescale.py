"""Divide a user's cvxpy expression by a unit from the inside.

cvxpy gives each nonlinear atom variables of its own, in the units of that atom's argument.
Dividing only the finished expression leaves those at 1e6, say, where a solver reports a wrong
decision as optimal.
"""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression

# Atoms with `f(a) / unit = f(a / unit)`. One of degree p takes `a / unit ** (1 / p)` instead.
_HOMOGENEOUS = {"abs", "max", "maximum", "min", "minimum", "norm1", "norm_inf", "sum_largest"}


def divided(expression: cp.Expression, unit: float) -> cp.Expression:
    """`expression / unit`, with the division moved through every atom that lets it pass."""
    if expression.is_affine():
        return expression / unit
    name, arguments = type(expression).__name__.lower(), expression.args
    if isinstance(expression, DivExpression):
        size = _size(arguments[1])
        return expression.copy([divided(arguments[0], unit * size), arguments[1] / size])
    if isinstance(expression, MulExpression):
        constant = [argument.is_constant() for argument in arguments]
        if any(constant):
            size = _size(arguments[constant.index(True)])
            return expression.copy(
                [a / size if a.is_constant() else divided(a, unit / size) for a in arguments]
            )
    elif name in _HOMOGENEOUS or name.startswith("pnorm") or _is_linear(expression):
        return expression.copy([divided(argument, unit) for argument in arguments])
    elif name.startswith("power") and (power := float(expression.p.value)) > 0:
        return expression.copy([divided(arguments[0], unit ** (1 / power))])
    elif name == "quad_over_lin":
        return expression.copy([divided(arguments[0], unit**0.5), arguments[1]])
    elif name == "huber":
        return cp.huber(divided(arguments[0], unit**0.5), expression.M.value / unit**0.5)
    return expression / unit


def _is_linear(expression: cp.Expression) -> bool:
    """Linear in all its arguments at once, as a sum or a stack is, and a product is not."""
    joins = type(expression).__name__ in ("AddExpression", "Hstack", "Vstack", "Concatenate")
    return isinstance(expression, AffAtom) and (joins or len(expression.args) == 1)


def _size(constant: cp.Expression) -> float:
    return float(np.max(abs(constant.value))) or 1.0
