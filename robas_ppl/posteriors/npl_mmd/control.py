"""A control variate for the simulation noise in the draws' gradients.

The posterior narrows as `1 / √rows`, but the noise of `m` simulations stays at `1 / √m`, and would
come to set the draws' spread. Let `g(θ, w, u)` be the gradient under weights `w` and noise `u`. A
draw lies near the centre `θ₀` and the mean weights `w₀`, so under the same `u`,

    g(θ, w, u) - (g(θ₀, w₀, u) - E g(θ₀, w₀, ·))

has the same expectation, and noise that shrinks with the posterior. The last term is estimated by
the mean over all the draws and steps so far.
"""

from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.posteriors.npl_mmd.batch import Batch

# An error in the mean moves all the draws together. This many simulations for each row of data,
# before the first step, hold it to about `1 / √15` of the posterior's width.
_SIMULATIONS_PER_ROW = 15


class Control(NamedTuple):
    """`batch` has the weights `w₀`, and `total / steps` estimates `E g(θ₀, w₀, ·)`."""

    batch: Batch
    total: Array
    steps: int


def init(batch: Batch, mean_weights: Array, rows: int, rng: np.random.Generator) -> Control:
    control = Control(batch.with_common_weights(mean_weights), np.zeros_like(batch.centre.theta), 0)
    for _ in range(_SIMULATIONS_PER_ROW * rows // (batch.draws * batch.plan.simulations)):
        control, _ = step(control, batch.keys(rng))
    return control


def step(control: Control, keys: Array) -> tuple[Control, Array]:
    """The updated mean, and the noise to subtract from each draw's gradient under `keys`."""
    _, gradients = control.batch.gradients_at(control.batch.centre.theta, keys)
    gradients = np.nan_to_num(gradients, posinf=0, neginf=0)
    total, steps = control.total + gradients.mean(axis=0), control.steps + 1
    return Control(control.batch, total, steps), gradients - total / steps
