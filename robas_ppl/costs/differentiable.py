"""Any cost that JAX can differentiate, over any pytree of arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from robas_ppl.core import checks
from robas_ppl.core.aliases import PyTree
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Cost, Loss, array_axes, probe_rows, require_finite
from robas_ppl.costs.feasible import Feasible

# Fewer rows than this take no less time to evaluate, so they share one compiled function.
_LEAST_PADDED_ROWS = 64


@dataclass(frozen=True)
class JaxCost(Cost):
    """Your own cost, written in JAX. It may be nonsmooth and nonconvex.

    Parameters
    ----------
    fn
        `fn(x, xi)`, with `xi` of shape `(M, D)`. Returns the cost of each row, shape `(M,)`.
    init
        Where the search for `x` starts: an array, or any pytree of arrays.
    project
        `x -> x`, the Euclidean projection on the feasible set.
    """

    fn: Callable[[PyTree, jax.Array], jax.Array]
    init: PyTree
    project: Callable[[PyTree], PyTree] | None = None

    _convex = False

    def __post_init__(self) -> None:
        checks.function("fn", self.fn)
        checks.function("project", self.project, optional=True)
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(self.init)]
        if not leaves or not all(v.dtype.kind in "iuf" and np.isfinite(v).all() for v in leaves):
            raise SettingError("init must be an array of finite numbers, or a pytree of them.")

    def unflatten(self, x: ArrayLike) -> PyTree:
        """Turn `result["decision"]["x"]` back into a pytree shaped like `init`."""
        with jax.enable_x64(True):
            unravel = ravel_pytree(_as_floats(self.init))[1]
            return jax.tree.map(np.asarray, unravel(jnp.ravel(np.asarray(x, float))))

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return JaxLoss(self, columns, rows)


def _as_floats(tree: PyTree) -> PyTree:
    """Float64 arrays, with a plain list of numbers read as one array."""
    if isinstance(tree, list) and all(isinstance(item, int | float) for item in tree):
        return np.asarray(tree, float)
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


def _axes(tree: PyTree, columns: Axis) -> tuple[Axis, ...]:
    if isinstance(tree, np.ndarray):
        return array_axes(tree.shape, columns)
    labels = [
        jax.tree_util.keystr(path, simple=True, separator=".") + (str(list(at)) if at else "")
        for path, leaf in jax.tree.leaves_with_path(tree)
        for at in np.ndindex(leaf.shape)
    ]
    return (Axis("parameter", len(labels), pd.Index(labels)),)


def _padded_length(rows: int) -> int:
    """The next of 64, 128, 192, 256, 384, 512, 768, ...: two lengths to an octave."""
    step = max(_LEAST_PADDED_ROWS, 2 ** (rows.bit_length() - 2))
    return math.ceil(rows / step) * step


class JaxLoss(Loss):
    """Evaluates in 64 bits, on rows padded to a few sizes so that it is compiled rarely."""

    convex = False

    def __init__(self, cost: JaxCost, columns: Axis, rows: Array) -> None:
        tree = _as_floats(cost.init)
        with jax.enable_x64(True):
            flat, unravel = ravel_pytree(tree)
        self.init, self.axes = np.asarray(flat), _axes(tree, columns)
        self.feasible, self.projected = Feasible.free(len(flat)), cost.project is not None

        def total(x: jax.Array, points: jax.Array, weights: jax.Array) -> jax.Array:
            return weights @ cost.fn(unravel(x), points)

        project = cost.project or (lambda x: x)
        self._project = jax.jit(lambda x: ravel_pytree(project(unravel(x)))[0])
        self._values = jax.jit(lambda x, points: cost.fn(unravel(x), points))
        self._in_x, self._in_points = jax.jit(jax.grad(total, 0)), jax.jit(jax.grad(total, 1))
        count = probe_rows(columns.size, len(flat))
        with jax.enable_x64(True):
            shape = jax.eval_shape(self._values, flat, np.zeros((count, columns.size))).shape
        if shape != (count,):
            raise SettingError(
                f"The cost must return shape (M,), one value per row of xi, but for M={count} it "
                f"returned shape {shape}. xi has shape (M, D): take xi[:, 0], or sum with axis=1."
            )

    def _call(
        self, fn: Callable[..., jax.Array], x: Array, points: Array, *weights: Array
    ) -> Array:
        """Call `fn` on the rows, padded with copies of the first that have no weight."""
        extra = _padded_length(len(points)) - len(points)
        padded = np.concatenate([points, np.repeat(points[:1], extra, axis=0)])
        with jax.enable_x64(True):
            return np.asarray(fn(x, padded, *(np.r_[w, np.zeros(extra)] for w in weights)))

    def values(self, x: Array, points: Array) -> Array:
        return require_finite(self._call(self._values, x, points)[: len(points)], points)

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        return self._call(self._in_x, x, points, weights)

    def slopes(self, x: Array, points: Array) -> Array:
        slopes = self._call(self._in_points, x, points, np.ones(len(points)))
        return np.nan_to_num(slopes[: len(points)])

    def start(self, points: Array) -> tuple[Array, Array]:
        return self.project(self.init), np.ones(self.size)

    def project(self, x: Array) -> Array:
        if not self.projected:
            return x
        with jax.enable_x64(True):
            return np.asarray(self._project(x))
