"""What NPL-MMD leaves out of a model, and whether that would have mattered."""

from enum import Enum, auto

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.robust import quartile_deviation
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import map_rows

# A prior matters when it would move a parameter by more than this many posterior deviations. A
# prior that agrees with the data passes it when it is about 0.8 times as wide as the posterior.
_MATERIAL_SHIFT = 0.7
# Beyond this many deviations a prior was written for other data, and no compromise is credible.
_CONTRADICTION = 6.0
_DRAWS = 64


class Priors(Enum):
    """How the priors stand to the data."""

    NEGLIGIBLE = auto()
    INFORMATIVE = auto()
    CONTRADICTED = auto()


def assess(simulator: Simulator, draws: Draws) -> tuple[Priors, tuple[Note, ...]]:
    """With a warning for other observed sites, and one for priors that the data do not swamp."""
    found, graph = [], simulator.model.graph
    if graph.other_observed:
        found.append(
            Note(
                Kind.IGNORED_SITES,
                f"NPLMMD fits {graph.outcome!r} alone, and ignores what the data of "
                f"{graph.other_observed} say of the parameters. To use them, set "
                "posterior=RobustNUTS().",
            )
        )
    shifts = prior_shifts(simulator, simulator.flatten(draws.spaced(_DRAWS)))
    if contradicted := [name for name, (_, apart) in shifts.items() if apart > _CONTRADICTION]:
        text = (
            f"NPLMMD ignores priors, and the data are far from those of {contradicted[:8]}. Check "
            "their units. If you mean them, set posterior=RobustNUTS()."
        )
        return Priors.CONTRADICTED, (*found, Note(Kind.CONTRADICTED_PRIORS, text))
    if priors := [name for name, (shift, _) in shifts.items() if shift > _MATERIAL_SHIFT]:
        text = (
            f"NPLMMD ignores priors, and those of {priors[:8]} would have changed the fit: they "
            "are narrow beside the data, or far from them. If you mean them, set "
            "posterior=RobustNUTS()."
        )
        return Priors.INFORMATIVE, (*found, Note(Kind.IGNORED_PRIORS, text))
    return Priors.NEGLIGIBLE, tuple(found)


def prior_shifts(simulator: Simulator, values: Array) -> dict[str, tuple[float, float]]:
    """For each site: how far its prior would move the draws, and how far it is from them.

    Take draws of deviation `s`, at a distance `d` from a Gaussian prior of deviation `t`. The
    prior's log slope there is `d / t²`, so it would move them by `shift = s d / t²` deviations,
    which is also the deviation of the log prior across the draws. The log prior is
    `drop = d² / 2t²` below its peak. So the prior and the draws are
    `d / √(t² + s²) = 2 drop / √(2 drop + shift²)` deviations apart.
    For a joint prior on `k` entries both are lengths, and are divided by `√k`.

    A wide log-normal prior is steep in its parameter, and flat in the logarithm. The draws favour
    neither scale, so a positive parameter's shift is the lesser of the two.
    """
    layout, log_prior = simulator.layout, simulator.log_prior
    if log_prior is None:
        return {}
    found, with_centre = {}, np.vstack([simulator.values(simulator.start[None]), values])
    for name, terms in map_rows(log_prior, _DRAWS + 1, with_centre).items():
        peak, terms = terms[0].ravel(), terms[1:].reshape(len(values), -1)
        finite = np.isfinite(terms).all(axis=1)
        terms, own = terms[finite], values[finite, layout.slices[name]]
        if len(terms) < len(values) / 2:
            found[name] = np.inf, np.inf
            continue
        # The quartiles are not swayed by the few draws that fit outliers.
        shift = quartile_deviation(terms)
        drop = np.maximum(np.nan_to_num(peak - np.median(terms, axis=0), posinf=0), 1e-12)
        apart = 2 * drop / np.sqrt(2 * drop + shift**2)
        if simulator.sites[name].bounded and (own > 0).all():
            jacobians = np.log(own).reshape(*terms.shape, -1).sum(axis=2)
            shift = np.minimum(shift, quartile_deviation(terms + jacobians))
        root = np.sqrt(np.prod(layout.shapes[name]) / terms.shape[1])
        # The typical entry, since one odd group among many is no sign of other units.
        found[name] = shift.max() / root, np.median(apart) / root
    return found
