"""The groups of a result that describe the data, the posterior and the calibration."""

from weakref import WeakKeyDictionary

import numpy as np

from robas_ppl.calibration.judge import beyond_the_model
from robas_ppl.calibration.time.history import History
from robas_ppl.core.data import Axis, read_with_gaps
from robas_ppl.core.draws import Draws
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.models import log_densities
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.replicates import replicate
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.results import fit as fit_results
from robas_ppl.results.schema import Groups, Variable, dataset

_made: WeakKeyDictionary[Fitted, Groups] = WeakKeyDictionary()


def groups_of(fitted: Fitted) -> Groups:
    """Copies, so that a change to one result does not reach the next."""
    if fitted not in _made:
        _made[fitted] = _groups(fitted)
    return {name: group.copy(deep=True) for name, group in _made[fitted].items()}


def _groups(fitted: Fitted) -> Groups:
    model, graph, draws = fitted.model, fitted.model.graph, fitted.draws
    history, rows = fitted.calibration.history, fitted.rows
    observed = fitted.outcome_table.values if fitted.estimate.recent else graph.observed
    axes = (rows, model.columns)[: graph.observed.ndim]
    if graph.observed.ndim > 2:
        axes = (rows, *graph.axes[1:])
    groups = fit_results.data_groups({graph.outcome: (axes, observed)}, _covariates(fitted))
    groups["diagnostics"] = dataset(_diagnostics(fitted))
    if history is not None:
        groups["diagnostics"]["level"].attrs["multiplies"] = int(history.method.family.multiplies)
    if draws is None:
        return groups
    groups |= fit_results.draws_groups(fitted.reported_draws or draws, fitted.estimate.method)
    if history is not None and (history.smoother is not None or fitted.estimate.recent):
        return groups  # the model's own replicates and densities know nothing of the level
    if isinstance(model.fn, MarketingFunction):
        return groups  # the MMM has its own
    at_data = (
        SimulatedRows(model.simulator)
        if model.independent
        else NativePredictor(model, draws, Query(fitted_rows=True))
    )
    copies = replicate(at_data, draws, graph.observed.shape, fitted.settings.seed)
    groups["posterior_predictive"] = fit_results.predictive_group(graph.outcome, axes, copies)
    return groups | _densities(model, draws, rows)


def _densities(model: Model, draws: Draws, rows: Axis) -> Groups:
    groups, name, present = Groups(), model.graph.outcome, model.graph.present
    if (terms := log_densities.log_likelihood(model, draws)) is not None:
        if not present.all():
            rows = Axis(rows.name, int(present.sum()), rows.index[present])
        by_row = {name: terms[..., present]}
        groups["log_likelihood"] = fit_results.densities_group(by_row, {name: (rows,)})
    if priors := log_densities.log_prior(model, draws):
        groups["log_prior"] = fit_results.densities_group(priors, draws.axes)
    return groups


def _diagnostics(fitted: Fitted) -> dict[str, Variable]:
    """Only those that have a meaning for this model and this posterior."""
    model, calibration, figures = fitted.model, fitted.calibration, dict[str, Variable]()
    rows, verdict, history = [fitted.rows], calibration.verdict, calibration.history
    present = model.graph.present if history is None else history.record.present
    if verdict is not None:
        figures["outlier"] = (
            rows,
            verdict.errors | beyond_the_model(verdict.scores, model.columns.size),
        )
        figures["score"] = rows, np.where(present, verdict.scores, np.nan)
        figures["error_probability"] = rows, verdict.error_probability
    elif fitted.draws is None:
        figures["outlier"] = rows, calibration.discounted
    if figures:
        figures["discounted"] = rows, calibration.discounted
    if fitted.estimate.corrects and calibration.correction is not None:
        figures["model_weight"] = [], calibration.correction.model_weight
    if calibration.misfit is not None:
        figures["misfit"] = [], calibration.misfit.distance
        figures["misfit_p_value"] = [], calibration.misfit.p_value
    if history is not None:
        figures |= _of_the_level(history, fitted.rows, model.columns)
    return figures


def _of_the_level(history: History, rows: Axis, columns: Axis) -> dict[str, Variable]:
    """The level is a factor on the model's outcome if that has a lower limit, and else a term."""
    level = history.record.level + history.method.family.multiplies
    axes = [rows, columns] if columns.size > 1 else [rows]
    errors, method = history.errors, history.method
    weights = errors.quantiles(errors.verdict.errors, history.pooled.quantiles, method.tuning)[1]
    return {
        "level": (axes, level.reshape([axis.size for axis in axes])),
        "half_life": ([], history.half_life),
        "model_weight": ([], weights.min()),
    }


def _covariates(fitted: Fitted) -> dict[str, Variable]:
    model, variables = fitted.model, dict[str, Variable]()
    for name in model.covariates:
        table = model.tables[name]
        if fitted.estimate.recent:
            table = read_with_gaps(name, fitted.arguments[name])
        axes = list(model.graph.axes_of(name, table.values.shape))
        if len(table.values) == fitted.rows.size:
            axes[0] = fitted.rows
        if table.columns is not None and len(axes) > 1:
            axes[1] = Axis(axes[1].name, axes[1].size, table.columns)
        variables[name] = axes, table.values if table.numeric else table.values.astype(str)
    return variables
