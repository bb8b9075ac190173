"""The `SMC` setting, and its rounds."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from robas_ppl.calibration import calibration
from robas_ppl.calibration.judge import beyond_the_model, judge
from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.core import calls, checks, executors
from robas_ppl.core.data import Array, thin
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.verdict import Verdict
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.models.tracing.staging import random_keys
from robas_ppl.posteriors.base import Posterior, Run
from robas_ppl.posteriors.smc import conditioning
from robas_ppl.posteriors.smc.proposal import LAST_SLACK, Prior, Proposal
from robas_ppl.posteriors.weighting import as_draws, effective_size

# The default takes `SMC` for at most this many parameters. Its regressions have two terms for each.
MOST_PARAMETERS = 12
# A round that looks for the posterior takes this share of the sampler's simulations, and there are
# at most this many. The last round has all the rest.
_ROUND, _MOST_ROUNDS = 1 / 12, 8
# A round needs this many simulations for each parameter, and at least two parameters' worth.
_FOR_EACH_PARAMETER = 40
# The simulations of one round are held in memory: 160 MB of them at most.
_MOST_VALUES = 20_000_000
# With this many effective points, the Monte Carlo error of a mean is a tenth of its deviation.
_LEAST_EFFECTIVE = 100
# Rows that are all alike are judged by this many simulations.
_JUDGING = 16_000


@dataclass(frozen=True)
class SMC(Posterior):
    """Fit a simulator by sequential Monte Carlo. It keeps the priors, and needs no likelihood.

    Simulated datasets are compared with the real one by MMD, without the rows that are errors.

    Parameters
    ----------
    simulations
        The most datasets that a fit may simulate, its checks included.
    executor
        A `concurrent.futures.Executor` or a Dask client, to run a NumPy simulator for the fit and
        its decisions. It gives the same numbers.
    """

    simulations: int = 20_000
    executor: Any = field(default=None, repr=False, compare=False)

    _discounts_outliers = True
    _takes_any_model = True

    def __post_init__(self) -> None:
        checks.count("simulations", self.simulations, 1000)
        executors.require_usable(self.executor)

    def __reduce__(self) -> tuple[Any, ...]:
        return SMC, (self.simulations,)  # an executor belongs to its process

    def _arguments(self) -> dict[str, Any]:
        return {"simulations": self.simulations}

    def _fit(self, model: Model, run: Run) -> Draws:
        if reason := obstacle(model):
            raise ModelError(f"SMC cannot fit this model: {reason}. Leave posterior unset.")
        prior, left = Prior(model.simulator, run.rng), self.simulations
        if model.graph.on_host:
            _ = model.simulator.view  # the last of its checks
            left -= calls.made() + int(calibration.SHARE_OF_A_BUDGET * left)
        fewest = _FOR_EACH_PARAMETER * max(model.simulator.free.size, 2)
        if left < 2 * fewest:
            raise SettingError(
                f"The model's checks leave {max(left, 0)} of simulations={self.simulations}, and "
                f"its fit needs at least {2 * fewest}. Raise simulations."
            )
        size, most = max(int(_ROUND * left), fewest), max(_MOST_VALUES // model.y.size, fewest)
        sampler, proposal, rounds = _Sampler(model, run), prior.proposal, 1
        while rounds <= _MOST_ROUNDS and left >= 3 * size:
            last, proposal = (
                proposal,
                prior.following(proposal, sampler.round(proposal, size, most)),
            )
            left, rounds = left - size, rounds + 1
            if last.is_near(proposal):
                break
        points = sampler.round(proposal, left, most)
        log_weights = prior.log_weights(points, proposal)
        notes = _notes(proposal.is_near(prior.following(proposal, points), LAST_SLACK), log_weights)
        draws = as_draws(model, points, softmax(log_weights), run.rng)
        attributes = {"rounds": str(rounds), "effective": f"{effective_size(log_weights):.0f}"}
        return replace(draws, verdict=sampler.verdict, notes=notes, attributes=attributes)


def obstacle(model: Model) -> str | None:
    """Why `SMC` cannot fit this model, if it cannot."""
    if not model.independent:
        return "its rows are not independent, given the covariates"
    simulator = model.simulator
    if model.graph.likelihood_terms or model.graph.other_observed:
        return "it has factors, potentials or other observed sites"
    if any(site.start is None for site in simulator.sites.values()):
        return "a discrete parameter is shared by all the rows"
    has_priors = all(site.fixed is None for site in simulator.sites.values())
    if not has_priors or simulator.log_prior is None or not simulator.free.size:
        return "it needs parameters, each with a prior that has a density"
    return None


class _Sampler:
    """`verdict` is on the rows, by the latest round."""

    def __init__(self, model: Model, run: Run) -> None:
        self.model, self.run = model, run
        self.verdict = Verdict(*np.zeros((2, len(model)))).marked(run.marks)
        self.kind = np.unique(covariates.fitted(model), axis=0, return_inverse=True)[1].ravel()

    def round(self, proposal: Proposal, count: int, most: int) -> Array:
        """Points from the posterior that `proposal` would have as a prior."""
        simulator, rng = self.model.simulator, self.run.rng
        points = proposal.sample(min(count, most), rng)
        keys, rows = random_keys(rng, len(points)), slice(len(self.model))
        made = simulator.full.simulate(simulator.values(points), keys, rows)
        # Where the simulator fails, the data could not have been made.
        is_finite = np.isfinite(made).all(axis=(1, 2))
        if is_finite.sum() < _FOR_EACH_PARAMETER * max(points.shape[1], 2) / 2:
            failure = simulator.full.graph.failure
            raise ModelError(
                f"The model gave NaN or infinite values in {(~is_finite).mean():.0%} of its "
                f"simulations{f', after {failure!r}' if failure else ''}. Narrow the priors to "
                "values at which it runs, or raise SMC's simulations."
            )
        points, made, before = points[is_finite], made[is_finite], self.verdict.errors
        found = self._nearest(points, made)
        self.verdict = self._judged(made[found.places])
        if not np.array_equal(self.verdict.errors, before):
            found = self._nearest(points, made)
        return found.points

    def _nearest(self, points: Array, made: Array) -> conditioning.Nearest:
        kept = self.model.graph.present & ~self.verdict.errors
        kinds = [np.flatnonzero(kept & (self.kind == each)) for each in np.unique(self.kind[kept])]
        return conditioning.nearest(points, made, self.model.y, kinds)

    def _judged(self, like_the_data: Array) -> Verdict:
        """As in `trimming`, a row that these datasets do expect is no error."""
        model, tuning, pool = self.model, self.run.tuning, like_the_data.swapaxes(0, 1)
        if not model.covariates:
            pool = thin(like_the_data.reshape(-1, model.columns.size), _JUDGING)[None]
        rows = ScoredRows.of(model, pool)
        expected = tuning.readmission[model.graph.discrete]
        is_expected = ~beyond_the_model(rows.furthest, rows.columns, expected)
        return judge(rows, tuning)[0].acquitted(is_expected).marked(self.run.marks)


def _notes(has_settled: bool, log_weights: Array) -> tuple[Note, ...]:
    if not has_settled:
        text = (
            "SMC's budget ran out while its posterior was still moving or narrowing, so the draws "
            "may be off. Raise simulations, or bring the priors nearer to the data."
        )
        return (Note(Kind.UNCONVERGED_DRAWS, text),)
    if (effective := effective_size(log_weights)) < _LEAST_EFFECTIVE:
        text = f"SMC's draws are worth only {effective:.0f} independent ones. Raise simulations."
        return (Note(Kind.UNEVEN_WEIGHTS, text),)
    return ()
