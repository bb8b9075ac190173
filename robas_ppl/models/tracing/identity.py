"""Tell whether two traces compute the same, whatever data left them as constants."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax
import jax.extend
import numpy as np

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_IN_A_LIBRARY = re.compile(r"[/\\](jax|numpyro|pytensor|pymc)[/\\]")


def _identity(value: Any) -> Hashable:
    """The same for a parameter of an operation, which may be anything."""
    if hasattr(value, "eqns"):
        return operations(getattr(value, "jaxpr", value)), _identity(getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    if hasattr(value, "callback_func"):
        return value.callback_func
    if isinstance(value, np.ndarray | jax.Array):
        return str(value.dtype), value.shape, np.asarray(value).tobytes()
    # A rule for derivatives is made anew in every trace, beside the operations that it is for.
    return None if hasattr(value, "call_wrapped") else _ADDRESS.sub("", repr(value))


@lru_cache(512)
def operations(jaxpr: Jaxpr) -> tuple[Hashable, ...]:
    """A stand-in for a trace that is equal for traces which compute the same."""
    numbers: dict[Var, int] = {}

    def names(variables: Sequence[Var | Literal]) -> tuple[Hashable, ...]:
        return tuple(
            (
                _identity(np.asarray(v.val))
                if isinstance(v, jax.extend.core.Literal)
                else numbers.setdefault(v, len(numbers)),
                v.aval,
            )
            for v in variables
        )

    inputs = names([*jaxpr.constvars, *jaxpr.invars])
    steps = [
        (e.primitive.name, names(e.invars), names(e.outvars), _identity(list(e.params.items())))
        for e in jaxpr.eqns
    ]
    # A user's own derivative rule cannot be compared with another, so such a trace equals no other.
    rules = [object() for equation in jaxpr.eqns if _has_users_rule(equation)]
    return inputs, *steps, *rules, names(jaxpr.outvars)


def _has_users_rule(equation: JaxprEqn) -> bool:
    if not equation.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call")):
        return False
    inner = equation.params["call_jaxpr"]
    written_at = getattr(inner, "jaxpr", inner).debug_info.func_src_info
    return not _IN_A_LIBRARY.search(written_at)
