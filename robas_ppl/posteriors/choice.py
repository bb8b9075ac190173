"""`posterior=None`: the model's own posterior, without the rows that are errors.

Independent rows are fitted at the mode, and weighted or sampled from there. If those draws fail
their check, NPL-MMD is fitted wherever it is sound. It shows which rows are errors, and leads
importance sampling to the posterior of the others. Its own draws stand where that cannot be had.
Any other model is sampled whole, by MCMC, unless it has no density.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from robas_ppl.calibration.calibration import score_by_central_draws
from robas_ppl.calibration.judge import beyond_the_model, judge
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models.model import Model
from robas_ppl.models.relation import Relation, is_redundant, relation_of
from robas_ppl.models.simulation import domain
from robas_ppl.posteriors import importance
from robas_ppl.posteriors.base import Posterior, Run
from robas_ppl.posteriors.importance import UnevenWeightsError, is_degenerate
from robas_ppl.posteriors.laplace import trimmed
from robas_ppl.posteriors.lockstep import Steps
from robas_ppl.posteriors.npl_mmd.ignored import Priors, assess
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD, Bootstrap
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts.posterior import NoRowTermsError, RobustNUTS
from robas_ppl.posteriors.smc import posterior as smc
from robas_ppl.posteriors.smc.posterior import SMC
from robas_ppl.posteriors.trimming import in_sorted_order

# With fewer rows, many of the bootstrap's draws collapse on one or two, and can judge no other.
_FEWEST_ROWS = 10


def fit(model: Model, run: Run) -> Steps[tuple[Method, Draws]]:
    """The method that suits the model, and its draws. Their attribute `reason` says why."""
    if model.independent and not model.joint.has_row_terms:
        return _without_a_density(model, run)
    chosen = (
        _reason_for_mcmc(model)
        or (yield from _from_the_mode(model, run))
        or _from_the_bootstrap(model, run)
    )
    return _by_mcmc(model, chosen, run) if isinstance(chosen, str) else chosen


def _without_a_density(model: Model, run: Run) -> tuple[Method, Draws]:
    """By `SMC` if the priors matter, or if the model runs outside JAX: the bootstrap would then
    take far more calls, even to find out whether they do."""
    can_sample = not smc.obstacle(model) and model.simulator.free.size <= smc.MOST_PARAMETERS
    pilot, reason = None, "the model is a simulator"
    if not (can_sample and (model.graph.on_host or len(model) < _FEWEST_ROWS)):
        pilot, reason = _pilot(model, run), "the model has no density, and its priors matter"
        can_sample &= pilot.priors is Priors.INFORMATIVE or bool(pilot.draws.indistinguishable)
    if can_sample:
        draws = SMC()._fit(model, run)
        if assess(model.simulator, draws)[0] is not Priors.CONTRADICTED:
            return SMC()._method, _because(draws, reason)
    pilot = pilot or _pilot(model, run)
    draws = _trimmed_bootstrap(model, pilot, _verdict(model, pilot, run), run)
    return NPLMMD()._method, _because(draws, "the model has no density")


def _from_the_mode(model: Model, run: Run) -> Steps[tuple[Method, Draws] | None]:
    """If the draws pass their check and the priors are in the data's units."""
    simulator = model.simulator
    if not trimmed.applies(model, run.tuning):
        return None
    if _reason_for_no_posterior(model) is not None:
        return None
    domain.require_inside(simulator)
    found = yield from trimmed.fit(model, run)
    if found is None or assess(simulator, found[1])[0] is Priors.CONTRADICTED:
        return None
    method, draws = found
    return method, _because(draws, "the rows are independent, with a density")


def _from_the_bootstrap(model: Model, run: Run) -> tuple[Method, Draws] | str:
    """Draws by importance sampling, or else by NPL-MMD; or a reason for MCMC."""
    reason = _reason_for_no_posterior(model)
    can_weight = reason is None and model.simulator.free.size <= importance.MOST_PARAMETERS
    ordered, positions = model, np.arange(len(model))
    if can_weight and model.covariates:  # rows that are all alike share their simulations
        ordered, positions = in_sorted_order(model)
    try:
        pilot = _pilot(ordered, run)
    except ModelError:
        return "NPL-MMD could not fit the model without its priors"
    except DataError:
        _pilot(model, run)  # its error names the rows in their own order
        raise
    # Counts that are all zero drive a rate to zero, far from any prior, but contradict none.
    no_events = model.graph.discrete and not np.ptp(model.y)
    if pilot.priors is Priors.CONTRADICTED and not no_events:
        reason = "the data are too far from the priors to use them"
    elif pilot.draws.indistinguishable is not None:
        return "the priors matter beside the data"
    elif can_weight:
        with suppress(UnevenWeightsError):
            draws = importance.fit(model, ordered, positions, pilot.thetas, run)
            return importance.METHOD, _because(draws, "the rows are independent, with a density")
    verdict = _verdict(ordered, pilot, run).at(positions)
    if (
        reason is None
        and (verdict.errors | beyond_the_model(verdict.scores, model.columns.size)).any()
    ):
        reason = "some rows do not fit the model, and the priors say little"
    if reason is None:
        return "the rows fit the model, but importance sampling could not reach its posterior"
    if pilot.priors is Priors.INFORMATIVE:
        return "the priors matter beside the data"
    draws = _trimmed_bootstrap(model, pilot if ordered is model else None, verdict, run)
    return NPLMMD()._method, _because(draws, reason)


def _pilot(model: Model, run: Run) -> Bootstrap:
    return NPLMMD()._bootstrap(model, np.ones(len(model), bool), verdict_generator(), run.progress)


def _verdict(model: Model, pilot: Bootstrap, run: Run) -> Verdict:
    values = model.simulator.values(pilot.thetas)
    return judge(score_by_central_draws(model, values, run.tuning), run.tuning)[0]


def _trimmed_bootstrap(model: Model, pilot: Bootstrap | None, verdict: Verdict, run: Run) -> Draws:
    """A simulator is slow to fit, so no row is readmitted, and the pilot serves if it can."""
    verdict = verdict.marked(run.marks)
    if pilot is None or verdict.errors.any():
        pilot = NPLMMD()._bootstrap(model, ~verdict.errors, run.rng, run.progress)
    return replace(pilot.draws, verdict=verdict)


def _by_mcmc(model: Model, reason: str, run: Run) -> tuple[Method, Draws]:
    posterior: Posterior = RobustNUTS()
    try:
        sampled = RobustNUTS()._fit(model, run)
    except NoRowTermsError as error:
        posterior, sampled = NUTS(), NUTS()._fit(model, run)
        reason = f"{error.reason}, so no row could be discounted"
    return posterior._method, _because(sampled, reason)


def _because(draws: Draws, reason: str) -> Draws:
    return replace(draws, attributes={**draws.attributes, "reason": reason})


def _reason_for_no_posterior(model: Model) -> str | None:
    """Why the shared parameters have no posterior density."""
    simulator = model.simulator
    if not simulator.has_density or simulator.log_prior is None:
        return "the model has no density in its shared parameters"
    if any(site.fixed is not None for site in simulator.sites.values()):
        return "some parameters have no prior"
    if is_degenerate(model, np.ones(len(model), bool)):
        return "the outcome never varies"
    return None


def _reason_for_mcmc(model: Model) -> str | None:
    """What can be seen, without a fit, that NPL-MMD would ignore or could not do."""
    graph, relation = model.graph, relation_of(model)
    if model.gaps() and not model.independent:
        return "some values are missing"
    if graph.masked:
        return "some rows are masked"
    if not model.independent:
        return "the rows are not independent draws, given the covariates"
    if relation is Relation.IN_TIME:
        return "each row is computed from the ones before it"
    if graph.likelihood_terms:
        return "the model has factors or potentials"
    if graph.other_observed:
        return "several sites are observed"
    sites = model.simulator.sites.values()
    if any(site.start is None for site in sites):
        return "a discrete parameter is shared by all rows"
    if relation is Relation.GROUPED:
        return "the model is a hierarchy"
    if is_redundant(model.simulator):
        return "only the priors can tell some parameters apart, as in a hierarchy"
    has_priors = all(site.fixed is None for site in sites)
    varies = not is_degenerate(model, np.ones(len(model), bool))
    if len(model) < _FEWEST_ROWS and has_priors and varies:
        return "the rows are too few for a bootstrap"
    return None
