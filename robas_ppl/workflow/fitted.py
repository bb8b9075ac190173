"""A model with its draws, and what follows from the two whatever the decision."""

from functools import cached_property

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Draws
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, Scenarios, require_size, uniform
from robas_ppl.models.model import Model, NewRows
from robas_ppl.predictive import diagnostics, misfit
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.diagnostics import Residuals
from robas_ppl.predictive.replicates import replicate
from robas_ppl.predictive.scenarios import make_scenarios
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.results import fit as fit_results
from robas_ppl.results.fit import Method
from robas_ppl.results.schema import Groups, Variable, dataset
from robas_ppl.workflow.settings import Settings


class FittedModel:
    """`draws` is None if the data themselves are the scenarios."""

    def __init__(self, model: Model, settings: Settings, draws: Draws | None) -> None:
        self.model, self.settings, self.draws = model, settings, draws
        self._kept: dict[tuple[int, Needs], list[Scenarios]] = {}

    @classmethod
    def fit(cls, model: Model, settings: Settings) -> "FittedModel":
        rng = np.random.default_rng(settings.seed)
        return cls(model, settings, settings.posterior._fit(model, rng, settings.progress))

    @property
    def notes(self) -> tuple[Note, ...]:
        return () if self.draws is None else self.draws.notes

    @property
    def method(self) -> Method:
        posterior = self.settings.posterior
        name, description = type(posterior).__name__, checks.describe(posterior)
        return Method(name, description, posterior._discounts_outliers)

    def require_unchanged(self) -> None:
        """Refuse to go on with a model that is no longer the one that was fitted."""
        if self.draws is not None:
            self.model.simulator.require_unchanged()

    @cached_property
    def training(self) -> SimulatedRows:
        """The predictor at the training rows."""
        return SimulatedRows(self.model.simulator)

    def predictor(self, given: NewRows | None) -> Predictor | None:
        """The predictor at these rows; None without draws."""
        if self.draws is None:
            return None
        if given is not None:
            return SimulatedRows(self.model.simulator, given)
        if self.model.graph.on_host:
            self.require_unchanged()  # a NumPy simulator is not traced, and runs again each time
        return self.training

    def scenarios(self, predictor: Predictor | None, size: int, needs: Needs) -> list[Scenarios]:
        """For each case. Those of the training rows are kept for later decisions."""
        model, seed = self.model, self.settings.seed
        if predictor is None or self.draws is None:
            require_size("The number of rows", *model.y.shape)
            return [Scenarios(model.y, uniform(len(model)), model.columns, model.graph.discrete)]
        if predictor is not self.training:
            return make_scenarios(predictor, self.draws, size, needs, seed)
        if (size, needs) not in self._kept:
            self._kept[size, needs] = make_scenarios(predictor, self.draws, size, needs, seed)
        return self._kept[size, needs]

    @cached_property
    def residuals(self) -> Residuals | None:
        if self.draws is None:
            return None
        return diagnostics.residuals(self.training, self.draws, self.model.y, self.settings.seed)

    @cached_property
    def outliers(self) -> Array:
        if self.draws is None or self.residuals is None:
            return np.zeros(len(self.model), bool)
        return diagnostics.outliers(self.training, self.draws, self.residuals, self.settings.seed)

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
        groups = fit_results.data_groups(
            {graph.outcome: (axes, graph.observed)}, self._covariates()
        )
        figures: dict[str, Variable] = {"outlier": ([model.rows], self.outliers)}
        if self.residuals is not None and self.p_value is not None:
            figures["misfit"] = [], misfit.distance(self.residuals)
            figures["misfit_p_value"] = [], self.p_value
        groups["diagnostics"] = dataset(figures)
        if self.draws is not None:
            groups |= fit_results.draws_groups(self.draws, self.method)
            copies = replicate(self.training, self.draws, graph.observed.shape, self.settings.seed)
            groups["posterior_predictive"] = fit_results.predictive_group(
                graph.outcome, axes, copies
            )
        return groups

    def _covariates(self) -> dict[str, Variable]:
        model, variables = self.model, dict[str, Variable]()
        for name in model.covariates:
            table = model.tables[name]
            axes = [model.rows, *model.graph.axes_of(name, table.values.shape)[1:]]
            if table.columns is not None and len(axes) > 1:
                axes[1] = Axis(axes[1].name, axes[1].size, table.columns)
            variables[name] = axes, table.values if table.numeric else table.values.astype(str)
        return variables
