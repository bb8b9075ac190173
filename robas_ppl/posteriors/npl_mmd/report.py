"""Turn a finished fit into `Draws`, with a note for each thing that went wrong."""

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.base import axes_of
from robas_ppl.posteriors.npl_mmd import verdict
from robas_ppl.posteriors.npl_mmd.fit import Result
from robas_ppl.posteriors.npl_mmd.metric import Metric

# With fewer usable draws than this share, those that are left are no sample of the posterior.
_LEAST_USABLE = 0.5
# The stopping rule is noisy, so only a share of converged draws below this earns a warning.
_LEAST_CONVERGED = 0.8
# An entry is unidentified if its squared part in the directions that change nothing is above this,
# which is well clear of rounding. A warning names only the first few.
_NULL_SHARE, _MOST_NAMED = 1e-6, 12
# The length of a step along those directions that is short enough to stay on a curved ridge.
_NUDGE = 1e-4
# The draws are independent, but ArviZ's diagnostics want several chains of at least four draws.
_CHAINS, _LEAST_PER_CHAIN = (4, 2, 3, 5), 4


def to_draws(result: Result, simulator: Simulator, alpha: float, rng: np.random.Generator) -> Draws:
    """Raises `ModelError` if most draws failed, or if they predict absurd outcomes."""
    values = simulator.values(result.fitted.thetas)
    usable = np.asarray(np.isfinite(values).all(axis=1))
    if usable.mean() < _LEAST_USABLE:
        raise ModelError(
            f"{(~usable).sum()} of {len(usable)} draws failed, because the model simulated NaN or "
            "infinite values. Make it finite for all the parameters that the priors allow."
        )
    verdict.require_plausible(simulator, values[usable])
    converged = result.fitted.converged & usable
    unidentified, indistinguishable = _unidentified(result, simulator, rng)
    samples = simulator.layout.split(values) | simulator.deterministics(values)
    samples = {name: _as_chains(sample) for name, sample in samples.items()}
    mmd = np.sqrt(np.maximum(result.fitted.losses + result.target_norms, 0))
    return Draws(
        samples,
        axes_of(simulator.model, samples),
        _as_chains(usable),
        {"mmd": _as_chains(mmd), "converged": _as_chains(converged)},
        _notes(usable, converged, unidentified),
        {"gradient_estimator": result.estimator, "unidentified": ", ".join(unidentified)},
        result.kernel,
        indistinguishable,
        alpha,
    )


def _as_chains(draws: Array) -> Array:
    for chains in _CHAINS:
        if len(draws) % chains == 0 and len(draws) >= _LEAST_PER_CHAIN * chains:
            return draws.reshape(chains, -1, *draws.shape[1:])
    return draws[None]


def _unidentified(
    result: Result, simulator: Simulator, rng: np.random.Generator
) -> tuple[list[str], dict[str, Array] | None]:
    """The parameters that the data leave free, and two sets of values that fit equally well."""
    without_ridge = np.zeros_like(result.centre)
    metric = Metric(result.metric.jacobian, without_ridge, result.metric.diagonal)
    null = metric.null_directions()
    names = simulator.free.labels((null**2).sum(axis=0) > _NULL_SHARE)
    if not names:
        return [], None
    # Uneven lengths, so that the directions do not cancel at some row.
    nudge = _NUDGE * rng.uniform(0.5, 1, len(null)) @ null / metric.scales
    # Either side of the centre, so that the bend of a ridge such as `tau * z` cancels.
    pair = simulator.values(result.centre + np.array([-nudge, nudge]) / 2)
    return names, simulator.layout.split(pair)


def _notes(usable: Array, converged: Array, unidentified: list[str]) -> tuple[Note, ...]:
    notes, count = [], len(usable)
    if not usable.all():
        text = f"{(~usable).sum()} of {count} draws failed with NaN simulations, and are left out."
        notes.append(Note(Kind.FAILED_DRAWS, text))
    if converged.mean() < _LEAST_CONVERGED:
        text = (
            f"{(~converged).sum()} of {count} draws had not converged. The data may say little "
            "about some parameter: simplify the model, or add rows."
        )
        notes.append(Note(Kind.UNCONVERGED_DRAWS, text))
    if unidentified:
        text = (
            f"The data do not identify {', '.join(unidentified[:_MOST_NAMED])}. Other values of "
            "them fit the rows equally well, and NPL-MMD ignores the priors that would choose, so "
            "their draws are arbitrary and nothing is pooled. To use the priors, pass "
            "posterior=RobustNUTS()."
        )
        notes.append(Note(Kind.UNIDENTIFIED, text))
    return tuple(notes)
