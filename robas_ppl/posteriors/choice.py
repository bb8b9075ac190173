"""`posterior=None`: the model's own posterior, unless the rows contradict the model.

NPL-MMD is fitted first wherever it is sound. Its draws stand if some rows are errors, and otherwise
lead importance sampling to the posterior. Any other model is sampled whole, by MCMC.
"""

from dataclasses import replace

import jax
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.core.notes import Kind
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged, map_rows
from robas_ppl.posteriors import importance
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.contamination import is_contaminated
from robas_ppl.posteriors.importance import ImportanceSampling
from robas_ppl.posteriors.mmd_statistics import with_mmd_statistics
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts.posterior import NoRowTermsError, RobustNUTS

# The rank of the likelihood is found before a fit for up to this many rows times parameters.
_MOST_DERIVATIVES = 2e6
# A singular value under this share of the largest is rounding error.
_NULL = 1e-10
# With fewer rows, many of the bootstrap's draws collapse on one or two, and can judge no other.
_FEWEST_ROWS = 10


def fit(model: Model, rng: np.random.Generator, progress: bool) -> tuple[Posterior, Draws]:
    """The method that suits the model, and its draws. Their attribute `reason` says why."""
    if model.obstacle is None and not model.joint.has_row_terms:
        return NPLMMD(), _because(NPLMMD()._fit(model, rng, progress), "the model has no density")
    chosen = _reason_for_mcmc(model) or _from_the_bootstrap(model, rng, progress)
    return _by_mcmc(model, chosen, rng, progress) if isinstance(chosen, str) else chosen


def _from_the_bootstrap(
    model: Model, rng: np.random.Generator, progress: bool
) -> tuple[Posterior, Draws] | str:
    """NPL-MMD's draws if the rows call for them, or else the model's own; or a reason for MCMC."""
    simulator = model.simulator
    try:
        draws, pilot = NPLMMD()._bootstrap(model, rng, progress)
    except ModelError:
        return "NPL-MMD could not fit the model without its priors"
    kinds = {note.kind for note in draws.notes}
    # Counts that are all zero drive a rate to zero, far from any prior, but contradict none.
    no_events = model.graph.discrete and not np.ptp(model.y)
    if Kind.CONTRADICTED_PRIORS in kinds and not no_events:
        return NPLMMD(), _because(draws, "the data are too far from the priors to use them")
    robust = _reason_for_the_bootstrap(simulator, pilot, rng)
    if Kind.UNIDENTIFIED in kinds or (robust and Kind.IGNORED_PRIORS in kinds):
        return "the priors matter beside the data"
    if robust:
        return NPLMMD(), _because(draws, f"{robust}, and the priors say little")
    own = importance.sample(model, pilot, rng)
    if own is None:
        return "the rows fit the model, but importance sampling could not reach its posterior"
    own = with_mmd_statistics(simulator, own, rng)
    return ImportanceSampling(), _because(own, "the rows are independent, and fit the model")


def _reason_for_the_bootstrap(
    simulator: Simulator, pilot: Array, rng: np.random.Generator
) -> str | None:
    """Why the model's own posterior is not to be had, or not to be trusted."""
    if not simulator.has_density or simulator.log_prior is None:
        return "the model has no density in its shared parameters"
    if any(site.fixed is not None for site in simulator.sites.values()):
        return "some parameters have no prior"
    if _is_degenerate(simulator.model):
        return "the outcome never varies"
    if is_contaminated(simulator, simulator.values(pilot), rng):
        return "some rows do not fit the model"
    return None


def _is_degenerate(model: Model) -> bool:
    """Whether a continuous outcome never varies. Its scale then has no proper posterior."""
    return not model.graph.discrete and not np.ptp(model.y, axis=0).all()


def _by_mcmc(
    model: Model, reason: str, rng: np.random.Generator, progress: bool
) -> tuple[Posterior, Draws]:
    posterior: Posterior = RobustNUTS()
    try:
        sampled = RobustNUTS()._fit(model, rng, progress)
    except NoRowTermsError as error:
        posterior, sampled = NUTS(), NUTS()._fit(model, rng, progress)
        reason = f"{error.reason}, so no row could be discounted"
    if model.obstacle is None:
        sampled = with_mmd_statistics(model.simulator, sampled, rng)
    return posterior, _because(sampled, reason)


def _because(draws: Draws, reason: str) -> Draws:
    return replace(draws, attributes={**draws.attributes, "reason": reason})


def _reason_for_mcmc(model: Model) -> str | None:
    """What can be seen, without a fit, that NPL-MMD would ignore or could not do."""
    graph = model.graph
    if model.gaps() and model.obstacle is not None:
        return "some values are missing"
    if graph.masked:
        return "some rows are masked"
    if model.obstacle is not None:
        return "the rows are not independent draws, given the covariates"
    if graph.likelihood_terms:
        return "the model has factors or potentials"
    if graph.other_observed:
        return "several sites are observed"
    if isinstance(model.fn, BambiFunction) and model.fn.grouped:
        return "the model is a hierarchy"
    simulator = model.simulator
    if simulator.clocks:
        return "each row is computed from the ones before it"
    if any(site.start is None for site in simulator.sites.values()):
        return "a discrete parameter is shared by all rows"
    # A discrete variable for each row is a mixture, which pools nothing.
    if any(graph.sites[name].start is not None for name in model.latents) or _has_hyperpriors(
        simulator
    ):
        return "the model is a hierarchy"
    if _is_redundant(simulator):
        return "only the priors can tell some parameters apart, as in a hierarchy"
    has_posterior = all(site.fixed is None for site in simulator.sites.values())
    if len(model) < _FEWEST_ROWS and has_posterior and not _is_degenerate(model):
        return "the rows are too few for a bootstrap"
    return None


def _has_hyperpriors(simulator: Simulator) -> bool:
    """Whether one site's prior depends on another site."""
    layout = simulator.layout
    if len(layout.shapes) < 2 or simulator.log_prior is None:
        return False
    first, second = simulator.values(simulator.generic[:2])
    # The first row, and then that row with each site in turn moved.
    values = np.tile(first, (len(layout.shapes) + 1, 1))
    for row, entries in zip(values[1:], layout.slices.values(), strict=True):
        row[entries] = second[entries]
    terms = map_rows(simulator.log_prior, len(values), values)
    return any(
        not np.allclose(terms[name][0], terms[name][1 + moved], equal_nan=True)
        for moved, parent in enumerate(layout.shapes)
        for name in terms
        if name != parent
    )


@compiled()
def _jacobian(density: Staged, constrain: Staged, theta: jax.Array, y: jax.Array) -> jax.Array:
    return jax.jacfwd(lambda at: jax.vmap(density, (None, 0, None))(constrain(at), y, {}))(theta)


def _is_redundant(simulator: Simulator) -> bool:
    """Whether some change of the parameters leaves every row's density as it is.

    A non-centred hierarchy has no hyperprior to be seen, but its scale and its effects trade off.
    """
    model, density, size = simulator.model, simulator.full.density, simulator.free.size
    arrays = any(np.prod(shape) > 1 for shape in simulator.free.shapes.values())
    if not (model.covariates and arrays and simulator.has_density):
        return False
    if density is None or size * len(model) > _MOST_DERIVATIVES:
        return False
    jacobian = np.asarray(
        _jacobian(density, simulator.constrain, simulator.generic[0], simulator.probe.y)
    )
    jacobian = jacobian.reshape(-1, size)
    if not np.isfinite(jacobian).all():
        return False
    # Neither the parameters' units nor a row far out in a tail may decide the rank.
    for axis in (1, 0):
        jacobian = jacobian / np.maximum(np.abs(jacobian).max(axis, keepdims=True), 1e-300)
    return bool(np.linalg.matrix_rank(jacobian, rtol=_NULL) < size)
