"""Run a JAX trace with some of its operations replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.extend

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

# The versions whose traces this folder has been tested on. JAX promises nothing about their form.
_OLDEST_KNOWN, _NEWEST_KNOWN = (0, 10), (0, 12)

# Gives an operation's results from its inputs, or None to leave it as it is.
Rewrite: TypeAlias = "Callable[[JaxprEqn, list[jax.Array]], list[jax.Array] | None]"


def jax_is_known() -> bool:
    """Whether the installed JAX's traces may be compared and rewritten without a trial."""
    return _OLDEST_KNOWN <= jax.__version_info__[:2] <= _NEWEST_KNOWN


def known_jax() -> str:
    """The same versions, as a requirement for pip."""
    return "jax>={}.{},<{}.{}".format(*_OLDEST_KNOWN, _NEWEST_KNOWN[0], _NEWEST_KNOWN[1] + 1)


def unchanged(equation: JaxprEqn, inputs: list[jax.Array]) -> None:
    """The rewrite that leaves every operation as it is."""


def apply(equation: JaxprEqn, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    """The results of one operation."""
    made = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return made if equation.primitive.multiple_results else [made]


def interpret(
    jaxpr: Jaxpr, constants: Sequence[jax.Array], arguments: Sequence[jax.Array], rewrite: Rewrite
) -> list[jax.Array]:
    """The results of a whole trace."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Var | Literal]) -> list[jax.Array]:
        return [v.val if isinstance(v, jax.extend.core.Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        outputs = rewrite(equation, inputs)
        if outputs is None:
            outputs = apply(equation, inputs)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)
