"""A model with its draws, and what follows from the two whatever the decision."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Draws
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, Scenarios, require_size, uniform
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.simulator import model_changed
from robas_ppl.posteriors import choice
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.predictive import diagnostics, misfit
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.correction import Corrected, Correction
from robas_ppl.predictive.diagnostics import Residuals
from robas_ppl.predictive.gross import Verdict
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.replicates import replicate
from robas_ppl.predictive.scenarios import make_scenarios
from robas_ppl.predictive.scored_rows import ScoredRows, score_rows
from robas_ppl.predictive.shape import Refit
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.results import fit as fit_results
from robas_ppl.results.fit import Method
from robas_ppl.results.schema import Groups, Variable, dataset
from robas_ppl.workflow import covariates
from robas_ppl.workflow.settings import Settings


class FittedModel:
    """`posterior` is the method that was named or chosen. It gave `draws`, unless it has none."""

    def __init__(
        self, model: Model, settings: Settings, posterior: Posterior, draws: Draws | None
    ) -> None:
        self.model, self.posterior, self.draws = model, posterior, draws
        self.settings = replace(settings, posterior=posterior, covariates=model.covariates)
        self._kept: dict[tuple[int, Needs, bool | None], list[Scenarios]] = {}
        self._corrections: dict[bool, Correction] = {}
        # The simulator has a check of its own.
        self._fingerprint = (
            fingerprint(model, draws) if draws is not None and model.obstacle else None
        )

    @classmethod
    def fit(cls, model: Model, settings: Settings) -> "FittedModel":
        rng, posterior = np.random.default_rng(settings.seed), settings.posterior
        if (
            posterior is None
            and settings.ambiguity
            and settings.ambiguity._rule._uses_posterior_kernel
        ):
            posterior = NPLMMD()
        if posterior is None:
            return cls(model, settings, *choice.fit(model, rng, settings.progress))
        return cls(model, settings, posterior, posterior._fit(model, rng, settings.progress))

    @property
    def notes(self) -> tuple[Note, ...]:
        return () if self.draws is None else self.draws.notes

    @property
    def method(self) -> Method:
        name, description = type(self.posterior).__name__, checks.describe(self.posterior)
        return Method(name, description, self.posterior._discounts_outliers)

    def require_unchanged(self) -> None:
        """Refuse to go on with a model that is no longer the one that was fitted."""
        if self._fingerprint is not None:
            model = self.model
            now = Model(model.fn, model.original, model.graph.outcome, model.covariates)
            if self._fingerprint.difference(fingerprint(now, self.draws, simulate=False)):
                raise model_changed()
        elif self.draws is not None:
            self.model.simulator.require_unchanged()

    @cached_property
    def training(self) -> SimulatedRows:
        """The predictor at the training rows, of a model with independent rows."""
        return SimulatedRows(self.model.simulator)

    def scenarios(self, predictor: Predictor | None, size: int, needs: Needs) -> list[Scenarios]:
        """For each case. Those of the training rows are kept for later decisions."""
        model, draws, seed = self.model, self.predicting, self.settings.seed
        if predictor is None or draws is None:
            require_size("The number of rows", *model.y.shape)
            return [Scenarios(model.y, uniform(len(model)), model.columns, model.graph.discrete)]
        plain = predictor.plain if isinstance(predictor, Corrected) else predictor
        if model.obstacle is not None or plain is not self.training:
            return make_scenarios(predictor, draws, size, needs, seed)
        on_all_rows = (
            predictor.correction is self.correction(True)
            if isinstance(predictor, Corrected)
            else None
        )
        if (key := (size, needs, on_all_rows)) not in self._kept:
            self._kept[key] = make_scenarios(predictor, draws, size, needs, seed)
        return self._kept[key]

    @property
    def was_chosen(self) -> bool:
        """Whether the posterior was left to us, so that the rows may correct its predictive."""
        return self.draws is not None and "reason" in self.draws.attributes

    @property
    def rows_are_a_sample(self) -> bool:
        """Not if the likelihood has other terms, which may hold the rest of the sample.

        The lives that have ended are the short ones, when a factor holds those that have not.
        """
        graph = self.model.graph
        return not (graph.likelihood_terms or graph.other_observed)

    def _score(self, draws: Draws) -> ScoredRows:
        known = covariates.fitted(self.model)
        return score_rows(self.training, draws, self.model.y, known, self.settings.seed)

    @cached_property
    def _under_all_draws(self) -> ScoredRows:
        assert self.draws is not None
        return self._score(self.draws)

    @cached_property
    def predicting(self) -> Draws | None:
        """The draws to predict from: under `posterior=None`, not those that fitted gross rows."""
        draws = self.draws
        if draws is None or not (self.was_chosen and isinstance(self.posterior, NPLMMD)):
            return draws
        scored, usable = self._under_all_draws, draws.usable.copy()
        if len(scored.far_draws) < len(draws) or not scored.verdict(self.outliers).discounted.any():
            return draws
        usable[draws.usable] = ~scored.far_draws
        return replace(draws, usable=usable) if scored.far_draws.any() else draws

    @cached_property
    def scored(self) -> ScoredRows:
        """Only for draws of a model with independent rows."""
        if self.predicting is None or self.predicting is self.draws:
            return self._under_all_draws
        return self._score(self.predicting)

    def correction(self, all_rows: bool = False) -> Correction:
        """From the rows that are not discounted, or from them all."""
        all_rows = all_rows or not np.any(self._verdict)
        if all_rows not in self._corrections:
            self._corrections[all_rows] = Correction(
                self.scored,
                ~self.discounted | all_rows,
                self._verdict.doubtful & (not all_rows),
                self.training.limits(),
                self.training.discrete,
                self._refit,
                self.rows_are_a_sample,
            )
        return self._corrections[all_rows]

    @property
    def _refit(self) -> Refit:
        """MCMC is efficient already, and its priors must stand. One parameter is no spread."""
        if not isinstance(self.posterior, NPLMMD):
            return Refit.NOTHING
        return Refit.MEAN if self.model.simulator.free.size == 1 else Refit.MEAN_AND_SPREAD

    @cached_property
    def _verdict(self) -> Verdict:
        draws, none = self.draws, np.zeros(len(self.model), bool)
        if draws is None or not self.posterior._discounts_outliers:
            return Verdict(none, none)
        verdict = Verdict(self.outliers if draws.discounted is None else draws.discounted, none)
        if self.was_chosen and self.model.obstacle is None:
            verdict = self.scored.verdict(verdict.discounted)
        # Half of the rows are no exception.
        return verdict if verdict.discounted.mean() < 0.5 else Verdict(none, none)

    @property
    def discounted(self) -> Array:
        """The rows that the fit and the decision leave out, unless they are said to be real."""
        return self._verdict.discounted

    @property
    def left_out(self) -> Array:
        """The rows that the draws were not fitted to, though the predictive may count them."""
        trimmed = None if self.draws is None else self.draws.discounted
        return np.zeros(len(self.model), bool) if trimmed is None else trimmed

    @cached_property
    def residuals(self) -> Residuals | None:
        """None where the rows cannot be judged one by one."""
        if self.draws is None or self.model.obstacle is not None:
            return None
        return diagnostics.residuals(self.training, self.draws, self.model.y, self.settings.seed)

    @cached_property
    def outliers(self) -> Array:
        """The rows that look odd, and any that the posterior left out."""
        flagged = np.zeros(len(self.model), bool)
        if self.draws is not None and self.residuals is not None:
            flagged = diagnostics.outliers(
                self.training, self.draws, self.residuals, self.settings.seed
            )
        return flagged | self.left_out

    @cached_property
    def p_value(self) -> float | None:
        if self.draws is None or self.residuals is None:
            return None
        return misfit.p_value(self.training, self.draws, self.residuals, self.settings.seed)

    @cached_property
    def groups(self) -> Groups:
        """The groups of a result that describe the data and the posterior."""
        model, graph = self.model, self.model.graph
        axes = (model.rows, model.columns)[: graph.observed.ndim]
        if graph.observed.ndim > 2:
            axes = (model.rows, *graph.axes[1:])
        groups = fit_results.data_groups(
            {graph.outcome: (axes, graph.observed)}, self._covariates()
        )
        groups["diagnostics"] = dataset(self._diagnostics())
        if self.draws is not None:
            groups |= fit_results.draws_groups(self.draws, self.method)
            copies = replicate(
                self._at_data(self.draws), self.draws, graph.observed.shape, self.settings.seed
            )
            groups["posterior_predictive"] = fit_results.predictive_group(
                graph.outcome, axes, copies
            )
        return groups

    def _at_data(self, draws: Draws) -> Predictor:
        if self.model.obstacle is None:
            return self.training
        return NativePredictor(self.model, draws, Query(fitted_rows=True))

    def _diagnostics(self) -> dict[str, Variable]:
        """Only those that have a meaning for this model and this posterior."""
        rows, figures = [self.model.rows], dict[str, Variable]()
        trimmed = self.draws is not None and self.draws.discounted is not None
        if self.draws is None or self.residuals is not None or trimmed:
            figures["outlier"] = rows, self.outliers
            figures["discounted"] = rows, self.discounted | self.left_out
        if self.was_chosen and self.model.obstacle is None:
            figures["model_weight"] = [], self.correction().model_weight
        if self.residuals is not None and self.p_value is not None:
            figures["misfit"] = [], misfit.distance(self.residuals)
            figures["misfit_p_value"] = [], self.p_value
        return figures

    def _covariates(self) -> dict[str, Variable]:
        model, variables = self.model, dict[str, Variable]()
        for name in model.covariates:
            table = model.tables[name]
            axes = list(model.graph.axes_of(name, table.values.shape))
            if axes[0].size == len(model):
                axes[0] = model.rows
            if table.columns is not None and len(axes) > 1:
                axes[1] = Axis(axes[1].name, axes[1].size, table.columns)
            variables[name] = axes, table.values if table.numeric else table.values.astype(str)
        return variables
