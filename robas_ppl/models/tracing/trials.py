"""Try the staging of functions on cases whose answers are known. Each trial raises if it fails."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from robas_ppl.core.data import Array
from robas_ppl.models.tracing.samplers import typed

Stage: TypeAlias = Callable[..., jax.tree_util.Partial]

# A share of this many draws has a standard error of at most 0.005, and may be off by five of those.
_DRAWS, _TOLERANCE = 10_000, 0.025
_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
# What JAX's own samplers leave in a trace.
_SLOW = ("random_bits", "random_split", "random_fold_in", "random_gamma", "random_poisson")


class TrialError(Exception):
    """Says what went wrong."""


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise TrialError(otherwise)


def _walk(data: Array, x: jax.Array, decay: float = 0.5, power: int = 2) -> jax.Array:
    """It has data, and a number and an option inside a loop, a call and a rule for derivatives."""

    def step(level: jax.Array, row: Any) -> tuple[jax.Array, None]:
        return jax.jit(lambda v: decay * v + row**power)(jax.nn.softplus(level)), None

    return jax.lax.scan(step, x, data)[0]


def reuse(stage: Stage, may_jump: Callable[[jax.tree_util.Partial], bool]) -> None:
    """Other data share code and get their own answer, and other functions share none."""
    data, other, x = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0]), np.float64(0.3)
    first, second = (stage(partial(_walk, rows), x) for rows in (data, other))
    _require(first.func == second.func, "the same function was not recognised")
    for changed in partial(_walk, data, decay=0.6), partial(_walk, data, power=3):
        _require(stage(changed, x).func != first.func, "two functions were taken for one")
    found, expected = (jax.jit(jax.value_and_grad(f))(x) for f in (second, partial(_walk, other)))
    _require(np.allclose(found, expected), "a function's value or gradient changed")
    for jumping in jnp.floor, jnp.sign, lambda v: jnp.where(v > 0, 1.0, v):
        _require(may_jump(stage(jumping, x)), "a jump was not seen")


def _variates(raw: Array, shape: jax.Array) -> list[jax.Array]:
    """Sums over derived keys have the right spread only if those keys are independent."""
    key, size = typed(raw), (_DRAWS,)
    keys = jax.random.split(key), [jax.random.fold_in(key, number) for number in (0, 1)]
    return [
        *(jax.random.normal(a, size) + jax.random.normal(b, size) for a, b in keys),
        jax.random.poisson(key, 4.0, size),
        jnp.exp(jax.random.loggamma(key, shape, size)),
        jax.random.gamma(key, shape, size),
    ]


def sampling(stage: Stage) -> None:
    """Every sampler is swapped, and keeps its distribution and its gradient."""
    key, shape = np.array([1, 2], np.uint32), np.float64(2.5)
    staged = partial(stage(_variates, key, shape), key)
    left = [name for name in _SLOW if name in str(jax.make_jaxpr(staged)(shape))]
    _require(not left, f"{left} were not replaced")
    drawn, slopes = jax.jit(lambda a: jax.jvp(staged, (a,), (1.0,)))(shape)
    laws = [stats.norm(0, np.sqrt(2))] * 2 + [stats.poisson(4)] + [stats.gamma(shape)] * 2
    for values, law in zip(drawn, laws, strict=True):
        points = law.ppf(_LEVELS)
        shares = (np.asarray(values)[:, None] <= points).mean(axis=0)
        _require(np.allclose(shares, law.cdf(points), 0, _TOLERANCE), f"{law.dist.name} changed")
    # A gamma variate's mean is its shape, so its mean derivative is one.
    _require(abs(np.mean(np.asarray(slopes[-1])) - 1) < _TOLERANCE, "gamma's gradient changed")
