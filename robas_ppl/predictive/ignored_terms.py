"""Warn of terms of the density that a forward run of the model leaves out.

A run draws each new value, such as a new group's effect, from that variable's own distribution.
A potential on it is not applied, and need not be wanted: one that makes the fitted effects sum to
zero would hold a new one at zero.
"""

from dataclasses import replace

import jax
import numpy as np

from robas_ppl.core.draws import Draws
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models import variant
from robas_ppl.models.graph import Values
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.tracing.staging import map_rows, random_keys, stage
from robas_ppl.models.variant import Variant

# The terms are compared at the extremes of this many runs, which miss under 1% of the mass.
_RUNS, _CHUNK = 256, 32


def ignored_terms(model: Model, draws: Draws, asked: Query, at: Variant | None) -> tuple[Note, ...]:
    """`at` is the run that answers the query; None for our own simulator."""
    given = {*asked.rows, *asked.changes}
    terms = [*model.graph.likelihood_terms, *given.intersection(model.graph.other_observed)]
    if not terms or (at is None and not model.latents):
        return ()
    if at is None or not at.starts_with_data:
        # On the fitted rows, a term that is their likelihood does not read a new group's effect.
        at = variant.build(model, Query(changes=asked.changes, fitted_rows=True), draws.repaired)
        at = replace(at, redrawn=frozenset(model.latents))
    sites = {name: site for name, site in at.graph.sites.items() if name not in at.joint.inert}
    kept = sites.keys() - at.redrawn
    fitted = {name: values[0] for name, values in draws.spaced(1).items() if name in kept}
    drawn = [
        name
        for name, site in sites.items()
        if site.fixed is None and (name not in fitted or fitted[name].shape != site.shape)
    ]
    if not drawn or not (changing := _changing(at, fitted, terms)):
        return ()
    text = (
        f"New values of {drawn} are drawn from their own distributions, without {changing}, which "
        "also bear on them. To apply those, write them into the distributions, as by truncating."
    )
    return (Note(Kind.IGNORED_SITES, text),)


def _changing(at: Variant, fitted: Values, terms: list[str]) -> list[str]:
    """The terms that differ between the least, the middle and the greatest of the new values."""

    def run(key: jax.Array) -> Values:
        return at.joint.forward(fitted, key, at.target)[1]

    runs = map_rows(stage(run, KEY), _CHUNK, random_keys(np.random.default_rng(0), _RUNS))
    found = [
        at.graph.log_joint({name: np.sort(values, axis=0)[rank] for name, values in runs.items()})
        for rank in (0, _RUNS // 2, -1)
    ]
    by_term = {name: np.array([each.get(name, 0.0) for each in found]) for name in terms}
    return [
        name
        for name, logs in by_term.items()
        if not (np.isfinite(logs).all() and (logs == logs[0]).all())
    ]
