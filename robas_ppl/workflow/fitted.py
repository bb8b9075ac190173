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
from robas_ppl.predictive.diagnostics import Residuals
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.replicates import replicate
from robas_ppl.predictive.scenarios import make_scenarios
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.results import fit as fit_results
from robas_ppl.results.fit import Method
from robas_ppl.results.schema import Groups, Variable, dataset
from robas_ppl.workflow.settings import Settings


class FittedModel:
    """`posterior` is the method that was named or chosen. It gave `draws`, unless it has none."""

    def __init__(
        self, model: Model, settings: Settings, posterior: Posterior, draws: Draws | None
    ) -> None:
        self.model, self.posterior, self.draws = model, posterior, draws
        self.settings = replace(settings, posterior=posterior, covariates=model.covariates)
        self._kept: dict[tuple[int, Needs], list[Scenarios]] = {}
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
        model, seed = self.model, self.settings.seed
        if predictor is None or self.draws is None:
            require_size("The number of rows", *model.y.shape)
            return [Scenarios(model.y, uniform(len(model)), model.columns, model.graph.discrete)]
        if model.obstacle is not None or predictor is not self.training:
            return make_scenarios(predictor, self.draws, size, needs, seed)
        if (size, needs) not in self._kept:
            self._kept[size, needs] = make_scenarios(predictor, self.draws, size, needs, seed)
        return self._kept[size, needs]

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
        if self.draws is not None and self.draws.discounted is not None:
            flagged = flagged | self.draws.discounted
        return flagged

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
        discounted = None if self.draws is None else self.draws.discounted
        if self.draws is None or self.residuals is not None or discounted is not None:
            figures["outlier"] = rows, self.outliers
        if discounted is not None:
            figures["discounted"] = rows, discounted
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
