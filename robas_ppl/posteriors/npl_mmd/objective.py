"""The NPL-MMD objective and its gradient, as pure JAX functions.

A *cell* is one distribution of the model, with the data points that it is compared to. Without
covariates there is one cell, which holds all the data. With them, each row is a cell of one point.
Arrays are indexed by cell, then by simulation or point, then by column.

With weights `w` on the points `y`, and independent outcomes `Y, Y'` of cell `c`, the objective is

    L(θ) = Σ_c [ mass_c E k(Y, Y') - 2 Σ_i w_ci E k(Y, y_ci) ],    mass_c = Σ_i w_ci.

That is the cells' weighted MMD², less a term in the data alone. From `m` simulations of each cell,
the first expectation is estimated over the `m (m - 1)` unequal pairs, and the second over all `m`.
Both are unbiased. `models/simulation/gradients.py` picks one of three estimators of the gradient:

- Pathwise, if `Y = g(θ, noise)` is smooth in θ: differentiate the estimate. See `_pathwise_loss`,
  and with covariates `_loss_of_rows`.
- Score function, for counts and mixtures, where that misses the jumps: `_importance_weighted`.
- Central differences, for a black box. See `central_differences`.

A discrete outcome that takes few values needs no estimate. See `_summed`.

Far from the data, `k` vanishes and `L` is flat. Where `energy` is true, `k(a, b)` is `-|a - b|`
instead. `L` is then the energy distance, less a constant, which slopes to the data from anywhere.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.kernels import decay, profile
from robas_ppl.models.graph import DIFFERENCES, PATHWISE, SCORE
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged

# NumPy's outside a compiled function, and JAX's inside it.
Tensor: TypeAlias = Array | jax.Array
_Tree = TypeVar("_Tree")

# Up to this many columns, subtracting the points is cheaper than a matrix product.
_FEW_COLUMNS = 2
# With a cell for each row, a simulation is paired with the ones this many places after it.
_PARTNERS = (1, 2)
# Keeps the slope of a square root finite at zero.
_TINY = 1e-30
# Points nearer than this, squared, differ by rounding alone, and have no direction between them.
_COINCIDENT = 1e-10
# Keeps an average over pairs finite when one simulation has all of the importance weight.
_LEAST_PAIR_WEIGHT = 1e-9
# Points are clipped at this power of the largest float, so that sums of squares stay finite.
_CLIP_POWER = 0.4


class Plan(NamedTuple):
    """What is fixed at compile time. `simulations` is `m`, the number for each cell."""

    kernel: str
    estimator: str
    simulations: int


class Problem(NamedTuple):
    """The model and the data. New data of the same shapes reuse the compiled code.

    Attributes
    ----------
    constrain
        `theta -> values`.
    draw
        `(values, key) -> (outcomes, log probabilities)`, for one block of rows.
    targets, scale
        The data `(cells, points, columns)`, and the lengthscales `(cells, 1, columns)`.
    density
        `(values, outcomes, latents) -> log densities`. If given, `gradients` simulates once for
        all the draws; see `_reweighted`.
    support
        Every value that the outcome takes. If given, `gradients` sums `density` over them instead.
    """

    constrain: Staged
    draw: Staged
    targets: Array
    scale: Array
    density: Staged | None = None
    support: Array | None = None

    @property
    def cells(self) -> int:
        return len(self.targets)


def calls(plan: Plan, problem: Problem, block_rows: int) -> int:
    """How many blocks must be drawn, with a key each, to give every cell its simulations."""
    return ceil_div(plan.simulations * problem.cells, block_rows)


def _by_cell(plan: Plan, problem: Problem, blocks: jax.Array) -> jax.Array:
    """Deal the rows of `(calls, rows, ...)` to the cells in turn: `(cells, simulations, ...)`."""
    dealt = blocks.reshape(-1, problem.cells, *blocks.shape[2:])
    return dealt[: plan.simulations].swapaxes(0, 1)


def scaled(problem: Problem, y: Tensor) -> jax.Array:
    """`y` in lengthscales from its cell's first point, so that a large offset costs no digits."""
    return jnp.asarray((y - problem.targets[:, :1]) / problem.scale)


def simulate(
    plan: Plan, problem: Problem, theta: jax.Array, keys: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Scaled outcomes `z`, `(cells, simulations, columns)`, and their log probabilities."""
    y, log_probability = jax.vmap(problem.draw, (None, 0))(problem.constrain(theta), keys)
    return scaled(problem, _by_cell(plan, problem, y)), _by_cell(plan, problem, log_probability)


def squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    """Within each cell, from each point of `a` to each point of `b`."""
    columns = a.shape[-1]
    if columns <= _FEW_COLUMNS:
        return jnp.asarray(sum((a[:, :, None, d] - b[:, None, :, d]) ** 2 for d in range(columns)))
    norms = (a**2).sum(-1)[:, :, None] + (b**2).sum(-1)[:, None]
    return jnp.maximum(norms - 2 * a @ b.swapaxes(1, 2), 0.0)


def cell_masses(weights: jax.Array) -> jax.Array:
    """A lone cell has mass one, though weights on landmarks only nearly add up to that."""
    return jnp.ones(1) if len(weights) == 1 else weights[:, 0]


def loss(
    plan: Plan,
    problem: Problem,
    z: jax.Array,
    log_ratio: jax.Array,
    weights: jax.Array,
    energy: jax.Array | None,
) -> jax.Array:
    """The estimate of `L` from simulations `z`.

    `log_ratio` is each simulation's log probability under θ, less that under which it was drawn.
    An `energy` of None leaves that branch out of the compiled code.
    """

    def kernel(squared: jax.Array) -> jax.Array:
        bounded = profile(plan.kernel, squared, jnp)
        if energy is None:
            return bounded
        return jnp.where(energy, -jnp.sqrt(squared + _TINY), bounded)

    targets = scaled(problem, problem.targets)
    if problem.cells == 1 and plan.estimator == PATHWISE:
        return _pathwise_loss(plan.kernel, z[0], targets[0], weights[0], energy)
    if problem.cells > 1 and plan.estimator == PATHWISE:
        return _loss_of_rows(kernel, z, targets, weights[:, 0])
    m, mass = z.shape[1], cell_masses(weights)
    within = kernel(squared_distances(z, z)) * (1 - jnp.eye(m))
    across = (kernel(squared_distances(z, targets)) * weights[:, None]).sum(-1)
    value = (mass * within.sum((1, 2))).sum() / (m * (m - 1)) - 2 * across.sum() / m
    if plan.estimator != SCORE:
        return value
    pairs, singles = _importance_weighted(log_ratio, within, across, mass)
    surrogate = m / (m - 2) * pairs - 2 * m / (m - 1) * singles
    return value + surrogate + jax.lax.stop_gradient(pairs - 2 * singles - value - surrogate)


def _loss_of_rows(
    kernel: Callable[[jax.Array], jax.Array], z: jax.Array, targets: jax.Array, mass: jax.Array
) -> jax.Array:
    """`loss` for cells of one point each, from a few of the pairs: an incomplete U-statistic.

    It is still unbiased. Every simulation is in equally many pairs, so the leading term of the
    variance is that of all the pairs. The cells go last, where XLA can vectorise over them.
    """
    z, targets = z.T, targets.T

    def against(others: jax.Array) -> jax.Array:
        return kernel(((z - others) ** 2).sum(axis=0))

    within = sum(against(jnp.roll(z, shift, axis=1)) for shift in _PARTNERS) / len(_PARTNERS)
    return ((within - 2 * against(targets)) @ mass).mean()


def _importance_weighted(
    log_ratio: jax.Array, within: jax.Array, across: jax.Array, mass: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The two expectations in `L`, whose gradients give the score-function estimate of `∇L`.

    With the score `s = ∇ log p(Y)`, `∇ E f(Y) = E f(Y) s`. Weight simulation `j` by the softmax of
    the log ratios. Where those are zero, the weight is `1 / m` and its gradient is `(s_j - s̄) / m`,
    so the mean score `s̄` acts as a baseline. But `s̄` includes the scores of the one or two
    simulations in each term, which shrinks the expected gradient by `(m - 1) / m` for single
    simulations and by `(m - 2) / m` for pairs. `loss` undoes that in the gradient.
    """
    share = jax.nn.softmax(log_ratio, axis=1)
    within, across = jax.lax.stop_gradient((within, across))
    pairs = (share[:, :, None] * within * share[:, None]).sum((1, 2))
    pairs /= 1 - (share**2).sum(1) + _LEAST_PAIR_WEIGHT  # the weight of the unequal pairs
    return mass @ pairs, (share * across).sum()


def _pathwise_loss(
    kernel: str, z: jax.Array, targets: jax.Array, weights: jax.Array, energy: jax.Array | None
) -> jax.Array:
    """`loss` for one cell, with its gradient written out, which takes one pass over the pairs.

    Let `p` be the simulations followed by the targets. As `∇_a k(a, b) = rate(a, b) (b - a)`,

        L       = 1/m Σ_jl u_l k(z_j, p_l) - k(0) / (m - 1),    u = (1 / (m - 1), -2 w),
        ∂L/∂z_j = 2/m Σ_l  v_l rate(z_j, p_l) (p_l - z_j),      v = (1 / (m - 1), -w).

    One matrix product gives all of those sums. JAX then carries `∂L/∂z` back to θ.
    """
    m, fixed = len(z), jax.lax.stop_gradient(z)
    # The draws stay near the data, where 32 bits are far finer than the simulations' own noise.
    dtype = jnp.float32 if energy is None else jnp.float64
    furthest = jnp.finfo(dtype).max ** _CLIP_POWER
    points = jnp.concatenate([fixed, targets]) - fixed[0]
    points = jnp.where(jnp.isinf(points), jnp.nan, jnp.clip(points, -furthest, furthest))
    points = points.astype(dtype)
    on_simulations = jnp.full(m, 1 / (m - 1))
    u = jnp.concatenate([on_simulations, -2 * weights]).astype(dtype)
    v = jnp.concatenate([on_simulations, -weights]).astype(dtype)

    squared = squared_distances(points[None, :m], points[None])[0]
    gram = profile(kernel, squared, jnp)
    rates = decay(kernel, squared, gram, jnp)
    at_zero: float | jax.Array = 1.0
    if energy is not None:
        distances, at_zero = jnp.sqrt(squared), 1.0 - energy
        rates = jnp.where(energy, 1 / jnp.where(squared > _COINCIDENT, distances, jnp.inf), rates)
        gram = jnp.where(energy, -distances, gram)

    sums = rates @ jnp.column_stack([u, v, v[:, None] * points])
    rates_u, rates_v, rates_vp = sums[:, 0], sums[:, 1:2], sums[:, 2:]
    slopes = 2 * (rates_vp - rates_v * points[:m]) / m
    # The Gaussian kernel is its own rate, which spares a second product.
    gram_u = rates_u if rates is gram else gram @ u
    # The last term is zero, and has the gradient `slopes` in `z`.
    return gram_u.mean() - at_zero / (m - 1) + (slopes * (z - fixed)).sum()


def _objective(
    plan: Plan,
    problem: Problem,
    theta: jax.Array,
    keys: jax.Array,
    weights: jax.Array,
    energy: jax.Array | None = None,
) -> jax.Array:
    z, log_probability = simulate(plan, problem, theta, keys)
    log_ratio = log_probability - jax.lax.stop_gradient(log_probability)
    return loss(plan, problem, z, log_ratio, weights, energy)


def _reweighted(
    plan: Plan,
    problem: Problem,
    theta: jax.Array,
    keys: jax.Array,
    weights: jax.Array,
    centre: jax.Array,
) -> jax.Array:
    """Simulate at `centre`, for all the draws, and reach `theta` by importance weights."""
    assert problem.density is not None
    at_centre = problem.constrain(centre)
    y, _ = jax.vmap(problem.draw, (None, 0))(at_centre, keys)
    density = jax.vmap(problem.density, (None, 0, None))
    log_ratio = density(problem.constrain(theta), y, {}) - density(at_centre, y, {})
    z = scaled(problem, _by_cell(plan, problem, y))
    return loss(plan, problem, z, _by_cell(plan, problem, log_ratio), weights, None)


def _summed(plan: Plan, problem: Problem, theta: jax.Array, weights: jax.Array) -> jax.Array:
    """`L` itself, for cells of one point: `Σ_c w_c (p_c' K_c p_c - 2 p_c' k_c)`.

    `p_c` are the cell's probabilities on the support, `K_c` is the support's Gram matrix, and `k_c`
    the kernel between the support and the cell's point. A few simulations of a rare event are
    mostly all alike, and no importance weights can then say how its probability moves.
    """
    assert problem.density is not None and problem.support is not None
    y = jnp.broadcast_to(problem.support[:, None, None], (len(problem.support), problem.cells, 1))
    p = jnp.exp(jax.vmap(problem.density, (None, 0, None))(problem.constrain(theta), y, {})).T
    z = scaled(problem, y.swapaxes(0, 1))  # the cell's own point is at zero
    within = profile(plan.kernel, squared_distances(z, z), jnp)
    across = profile(plan.kernel, z[..., 0] ** 2, jnp)
    return weights[:, 0] @ (p * (jnp.einsum("cjk,ck->cj", within, p) - 2 * across)).sum(axis=1)


def central_differences(
    fn: Callable[[jax.Array], _Tree], theta: jax.Array, increments: jax.Array
) -> tuple[_Tree, _Tree]:
    """The mean of `fn` around `theta`, and `(fn(θ + h e_p) - fn(θ - h e_p)) / 2h` for each `p`.

    `fn` uses the same keys on both sides, so much of its noise cancels.
    """
    offsets = jnp.diag(increments)
    around = jax.vmap(fn)(theta + jnp.concatenate([offsets, -offsets]))

    def slope(results: jax.Array) -> jax.Array:
        above, below = results[: len(theta)], results[len(theta) :]
        return ((above - below).T / (2 * increments)).T

    return jax.tree.map(lambda results: results.mean(0), around), jax.tree.map(slope, around)


@compiled(0)
def gradients(
    plan: Plan,
    problem: Problem,
    thetas: jax.Array,
    keys: jax.Array,
    weights: jax.Array,
    centre: jax.Array,
    increments: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The objective and its gradient for each draw.

    `keys` are `(draws, calls, 2)`, or `(calls, 2)` if the draws share their noise.
    """

    def one(theta: jax.Array, keys: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        if problem.density is None:
            fn = partial(_objective, plan, problem, keys=keys, weights=weights)
        elif problem.support is not None:
            fn = partial(_summed, plan, problem, weights=weights)
        else:
            fn = partial(_reweighted, plan, problem, keys=keys, weights=weights, centre=centre)
        if plan.estimator == DIFFERENCES:
            return central_differences(fn, theta, increments)
        return jax.value_and_grad(fn)(theta)

    return jax.vmap(one, (0, None if keys.ndim == 2 else 0, 0))(thetas, keys, weights)


@compiled(0)
def losses(
    plan: Plan,
    problem: Problem,
    thetas: jax.Array,
    keys: jax.Array,
    weights: jax.Array,
    energy: jax.Array,
) -> jax.Array:
    """The objective `(starts, candidates)`. A start's candidates share its keys and weights."""
    over_candidates = jax.vmap(partial(_objective, plan, problem), (0, None, None, None))
    return jax.vmap(over_candidates)(thetas, keys, weights, energy)
