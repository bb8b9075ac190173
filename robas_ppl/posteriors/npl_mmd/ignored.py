"""What NPL-MMD leaves out of a model, and whether that would have mattered."""

import numpy as np
from scipy import stats

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import map_rows, stage

# A prior matters when it would move a parameter by more than this many posterior deviations. A
# prior that agrees with the data passes it when it is about 0.8 times as wide as the posterior.
_MATERIAL_SHIFT = 0.7
_DRAWS = 64


def notes(simulator: Simulator, draws: Draws) -> tuple[Note, ...]:
    """A warning for other observed sites, and one for priors that the data do not swamp."""
    found, graph = [], simulator.model.graph
    if graph.other_observed:
        found.append(
            Note(
                Kind.IGNORED_SITES,
                f"NPLMMD fits {graph.outcome!r} alone, and ignores what the data of "
                f"{graph.other_observed} say of the parameters. To use them, set posterior=NUTS().",
            )
        )
    if priors := influential_priors(simulator, simulator.flatten(draws.spaced(_DRAWS))):
        found.append(
            Note(
                Kind.IGNORED_PRIORS,
                f"NPLMMD ignores priors, and those of {priors[:8]} would have changed the fit: "
                "they are narrow beside the data, or far from them. If you mean them, set "
                "posterior=NUTS().",
            )
        )
    return tuple(found)


def influential_priors(simulator: Simulator, values: Array) -> list[str]:
    """The sites whose log prior density varies much across draws that ignored it.

    Multiplying a Gaussian posterior of deviation `s` by a prior of log slope `g` moves it by
    `g s` deviations, and `g s` is also the deviation of the log prior across the draws. For a
    joint prior on `k` entries that figure is the length of the move, so it is divided by `√k`.
    """
    graph, layout = simulator.model.graph, simulator.layout
    try:
        log_prior = stage(lambda flat: graph.log_prior(layout.split(flat)), values[0])
    except NotImplementedError:
        return []  # a prior that can only be simulated
    found = []
    for name, terms in map_rows(log_prior, _DRAWS, values).items():
        terms = terms.reshape(len(values), -1)
        terms = terms[np.isfinite(terms).all(axis=1)]
        joint = np.prod(layout.shapes[name]) / terms.shape[1]
        # The quartiles are not swayed by the few draws that fit outliers.
        if len(terms) < len(values) / 2 or (
            stats.iqr(terms, axis=0, scale="normal").max() > _MATERIAL_SHIFT * np.sqrt(joint)
        ):
            found.append(name)
    return found
