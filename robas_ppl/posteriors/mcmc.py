"""MCMC samples as draws, with warnings about their quality."""

from collections.abc import Mapping

import numpy as np

from robas_ppl.core.data import Array, evenly
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.block import Layout
from robas_ppl.posteriors.base import axes_of

# Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and
# localization", ask for 1.01 to report quantiles. A decision averages over draws, and needs less.
_R_HAT = 1.05
# Below this many effective draws, the Monte Carlo error of a mean is a third of its deviation.
_LEAST_EFFECTIVE = 10
# Shorter chains say too little for either figure.
_LEAST_DRAWS = 20
# Both figures rank every draw, so of a very large model this many entries are checked.
_MOST_ENTRIES = 500
# NumPyro's and PyMC's limit on the doublings of a trajectory, and the share of transitions that may
# reach it before PyMC too would warn.
_MOST_DEPTH, _MOST_SATURATED = 10, 0.05


def require_density(model: Model) -> None:
    """Refuse a model that can only be simulated."""
    if model.joint.has_density:
        return
    said = f"MCMC needs a density, and {model.graph.outcome!r} can only be simulated."
    if model.independent:
        raise ModelError(f"{said} Leave posterior unset, or use NPLMMD().")
    raise ModelError(
        f"{said} NPLMMD() takes a simulator only if it draws two rows or more, independently given "
        "the covariates. Write the model so, or give the outcome a distribution."
    )


def with_tree_depth(stats: Mapping[str, Array]) -> dict[str, Array]:
    """NUTS's statistics with PyMC's two of the depth. Depth `d` takes up to `2^d - 1` steps."""
    if "n_steps" not in stats:
        return dict(stats)
    steps = stats["n_steps"]
    depth = np.ceil(np.log2(steps + 1)).astype(int)
    return {"tree_depth": depth, "reached_max_treedepth": steps >= 2**_MOST_DEPTH - 1, **stats}


def from_samples(
    model: Model,
    samples: Mapping[str, Array],
    stats: Mapping[str, Array],
    notes: tuple[Note, ...] = (),
) -> Draws:
    """Draws from samples `(chain, draw, ...)`."""
    sampled = {name: samples[name] for name in model.graph.sites if name in samples}
    if not sampled:
        raise ModelError("The model has no parameters to sample. Use rp.solve on its simulations.")
    lead = next(iter(sampled.values())).shape[:2]
    layout = Layout({name: values.shape[2:] for name, values in sampled.items()})
    values = np.concatenate([v.reshape(*lead, -1) for v in sampled.values()], axis=2).astype(float)
    if broken := layout.labels(~np.isfinite(values).all(axis=(0, 1))):
        raise DataError(f"The trace has NaN or infinite draws of {broken}. Sample again.")
    if diverging := int(np.sum(stats.get("diverging", 0))):
        text = (
            f"NUTS had {diverging} divergent transition(s), so the posterior may be wrong. Raise "
            "target_accept, or reparameterise the model."
        )
        notes += (Note(Kind.DIVERGENCES, text),)
    if (saturated := np.mean(stats.get("reached_max_treedepth", 0))) > _MOST_SATURATED:
        text = (
            f"NUTS reached its maximum tree depth in {saturated:.0%} of its transitions, so it may "
            "not have explored the posterior. Centre and scale the covariates, or reparameterise "
            "the model."
        )
        notes += (Note(Kind.TREE_DEPTH, text),)
    # NumPyro's `obs_mask` samples a value for every row, and only the missing ones have a density.
    unmixed = [name for name in layout.labels(_unmixed(values)) if "_unobserved" not in name]
    if unmixed:
        text = (
            f"The chains have not mixed: r_hat is above {_R_HAT}, or there are under "
            f"{_LEAST_EFFECTIVE} effective draws, for {unmixed[:8]}. Sample for longer, or "
            "reparameterise the model."
        )
        notes += (Note(Kind.UNMIXED_CHAINS, text),)
    return Draws(samples, axes_of(model, samples), np.ones(lead, bool), stats, notes)


def _unmixed(values: Array) -> Array:
    """For each entry of `(chain, draw, entry)`, whether its chains disagree or barely move."""
    chains, draws, entries = values.shape
    unmixed = np.zeros(entries, bool)
    moving = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 1e-12)
    if draws < _LEAST_DRAWS or len(moving) == 0:
        return unmixed
    moving = moving[evenly(len(moving), min(len(moving), _MOST_ENTRIES))]
    values = values[..., moving]
    if chains == 1:
        values = values[:, : draws // 2 * 2].reshape(2, draws // 2, -1)  # r_hat needs two
    from arviz_stats.base import array_stats  # here, since it imports Matplotlib

    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(values, chain_axis=0, draw_axis=1, method="rank")
        effective = array_stats.ess(values, chain_axis=0, draw_axis=1, method="bulk")
    unmixed[moving] = (r_hat > _R_HAT) | (effective < _LEAST_EFFECTIVE)
    return unmixed
