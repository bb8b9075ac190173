"""Simulate on from the fitted part of a variable that has become longer."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from robas_ppl.core.errors import ModelError

# From the fitted part and a fresh draw of the whole, to the whole that starts with that part.
Continuation: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]

HOW_TO_FORECAST = (
    "Write the forecast in the model, as a variable of its own that starts from the last fitted "
    'value, and ask for it: decide(given={"future": 7}, outcome="y_forecast").'
)


def extend(
    name: str, fitted: jax.Array, fresh: jax.Array, joint_dims: int, along: Continuation | None
) -> jax.Array:
    """`fresh`, made to start with `fitted`.

    The last `joint_dims` dimensions are drawn jointly, and `along` continues the first of those.
    Entries along the others are independent given the parents, so the fresh ones stand as they are.
    """
    shape, independent = jnp.shape(fitted), fresh.ndim - joint_dims
    if len(shape) != fresh.ndim or any(a > b for a, b in zip(shape, fresh.shape, strict=True)):
        raise ModelError(
            f"given changes {name!r} from shape {shape} to {fresh.shape}, so its fitted values no "
            "longer apply. A fitted variable can only grow."
        )
    grown = [axis for axis in range(fresh.ndim) if shape[axis] < fresh.shape[axis]]
    if all(axis < independent for axis in grown):
        return fresh.at[tuple(map(slice, shape))].set(jnp.asarray(fitted, fresh.dtype))
    if along is None or grown != [independent]:
        raise ModelError(
            f"given makes {name!r} longer, but its entries are drawn jointly in a way that cannot "
            f"be continued from the fitted ones. {HOW_TO_FORECAST}"
        )
    return along(jnp.asarray(fitted, fresh.dtype), fresh)


def random_walk(fitted: jax.Array, fresh: jax.Array, axis: int = -1) -> jax.Array:
    """The increments are independent, so the fresh ones are added to the last fitted value."""
    past, steps = jnp.moveaxis(fitted, axis, 0), jnp.moveaxis(fresh, axis, 0)
    future = past[-1] + steps[len(past) :] - steps[len(past) - 1]
    return jnp.moveaxis(jnp.concatenate([past, future]), 0, axis)


def autoregression(
    fitted: jax.Array, constant: jax.Array, coefficients: jax.Array, innovations: jax.Array
) -> jax.Array:
    """`x[t] = constant + sum_k coefficients[k] x[t - 1 - k] + innovations[t]`, time last."""

    def step(latest_first: jax.Array, innovation: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = constant + (coefficients * latest_first).sum(axis=-1) + innovation
        return jnp.concatenate([value[..., None], latest_first[..., :-1]], axis=-1), value

    start = fitted[..., ::-1][..., : coefficients.shape[-1]]
    future = jax.lax.scan(step, start, jnp.moveaxis(innovations, -1, 0))[1]
    return jnp.concatenate([fitted, jnp.moveaxis(future, 0, -1)], axis=-1)


def _whitened(value: jax.Array, mean: jax.Array, root: jax.Array) -> jax.Array:
    """`z` in `value = mean + root @ z`. `root` is lower triangular: `z[i]` needs no later row."""
    root = jnp.broadcast_to(root, (*value.shape, value.shape[-1]))
    return solve_triangular(root, (value - mean)[..., None], lower=True)[..., 0]


def gaussian(fitted: jax.Array, fresh: jax.Array, mean: jax.Array, root: jax.Array) -> jax.Array:
    """The exact conditional of a multivariate normal: the fitted part's `z`, then fresh ones."""
    known = fitted.shape[-1]
    z = _whitened(fresh.at[..., :known].set(fitted), mean, root)
    z = z.at[..., known:].set(_whitened(fresh, mean, root)[..., known:])
    return mean + (root @ z[..., None])[..., 0]


def gaussian_steps(
    value: jax.Array, mean: jax.Array, root: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean and deviation of each entry of a multivariate normal, given those before it."""
    deviations = jnp.diagonal(root)
    return value - deviations * _whitened(value, mean, root), deviations
