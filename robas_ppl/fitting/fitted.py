"""A model with its draws and their calibration: all that a decision needs of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.calibration.calibration import Calibration, calibrate
from robas_ppl.calibration.time import news
from robas_ppl.calibration.time.history import History, Opening, Pooled, histories
from robas_ppl.calibration.time.simulation import begin
from robas_ppl.core.data import Axis, Table, cast_exactly
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, ScenarioArrays, Scenarios, require_size, uniform
from robas_ppl.core.streams import Stream
from robas_ppl.core.timeline import Stamps, Timeline
from robas_ppl.core.verdict import Marks
from robas_ppl.fitting import binding
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import later_rows
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.model import Model
from robas_ppl.models.one_step import no_row_terms
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.simulator import model_changed
from robas_ppl.models.time_order import has_dynamics
from robas_ppl.posteriors import choice, lockstep
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.lockstep import Steps
from robas_ppl.posteriors.mmd_statistics import with_mmd_statistics
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.trace import Trace
from robas_ppl.predictive.ahead import Ahead
from robas_ppl.predictive.in_time import predict_in_time
from robas_ppl.predictive.prediction import Prediction, predict
from robas_ppl.predictive.scenarios import make_scenarios


@dataclass(frozen=True)
class Estimate:
    """What a fit found, as plain data. `draws` is None if the rows themselves are the scenarios.

    Attributes
    ----------
    marks, calibration, stamps
        Of all the rows: the model's, and then the `recent` ones.
    corrects
        Whether the rows correct the predictive.
    rows_fitted
        How many rows the draws were fitted to.
    recent
        By argument, the rows that the history has taken in since the model was built.
    """

    method: Method
    draws: Draws | None
    marks: Marks
    corrects: bool
    calibration: Calibration
    stamps: Stamps
    rows_fitted: int
    recent: Mapping[str, Any] = field(default_factory=dict)

    def pooled(self, pooled: Pooled) -> "Estimate":
        """With what other series have shown."""
        history = self.calibration.history
        if history is None or history.pooled is pooled:
            return self
        return replace(
            self, calibration=replace(self.calibration, history=history.with_pool(pooled))
        )


@dataclass(frozen=True)
class Draft:
    """A fit but for its level, which is followed for many series at once. See `Estimate`."""

    model: Model
    settings: Settings
    method: Method
    draws: Draws | None
    marks: Marks
    corrects: bool
    calibration: Calibration | Opening
    stamps: Stamps

    def completed(self, history: History | None) -> "Fitted":
        """With what `histories_of` made of it."""
        calibration = self.calibration if history is None else Calibration.of(history)
        assert isinstance(calibration, Calibration)
        found = self.method, self.draws, self.marks, self.corrects, calibration, self.stamps
        return Fitted.of(self.model, self.settings, Estimate(*found, len(self.model)))

    def alone(self) -> "Fitted":
        return self.completed(*histories_of([self]))


def histories_of(drafts: Sequence[Draft]) -> list[History | None]:
    """None for a fit without `time`."""
    made = iter(histories([d.calibration for d in drafts if isinstance(d.calibration, Opening)]))
    return [next(made) if isinstance(d.calibration, Opening) else None for d in drafts]


def fit(
    model: Model, settings: Settings, marks: Marks | None = None, stamps: Stamps | None = None
) -> "Fitted":
    """Fit, and then calibrate. `settings.posterior` stays None if the method was left to us."""
    return lockstep.alone(draft(model, settings, marks, stamps)).alone()


def draft(
    model: Model, settings: Settings, marks: Marks | None = None, stamps: Stamps | None = None
) -> Steps[Draft]:
    if marks is None:
        marks = Marks.none(len(model))
        marks = marks.with_the_rest_real() if settings.outliers == "real" else marks
    rule = settings.ambiguity and settings.ambiguity._rule
    if settings.posterior is None and rule and rule._uses_posterior_kernel:
        settings = replace(settings, posterior=NPLMMD())
    if isinstance(model.fn, MarketingFunction):
        settings = _with_its_own_draws(model.fn, settings)
    stamps = stamps or Stamps()
    if settings.time is not None:
        _require_a_sample(model)
    method, draws = yield from _posterior(model, settings, marks)
    if (
        settings.time
        and draws
        and draws.verdict
        and draws.verdict.errors.any()
        and has_dynamics(model)
    ):
        # The fit repairs what it takes for errors, so it must hear which of them are news.
        timeline, verdict = Timeline.of(stamps, len(model), len(model)), draws.verdict
        real = news.real_rows(verdict.scores, verdict.errors & ~marks.errors, timeline)
        if real.any():
            with_news = replace(marks, real=marks.real | real)
            method, draws = yield from _posterior(model, settings, with_news)
    return _drafted(model, settings, method, draws, marks, stamps)


def _with_its_own_draws(mmm: MarketingFunction, settings: Settings) -> Settings:
    if settings.time or not isinstance(settings.posterior, Trace | None):
        raise SettingError("An MMM brings its own draws and dates. Leave posterior and time unset.")
    return replace(settings, posterior=settings.posterior or Trace(mmm.trace))


def _posterior(
    model: Model, settings: Settings, marks: Marks
) -> Steps[tuple[Method, Draws | None]]:
    rng, has_level = np.random.default_rng(settings.seed), bool(settings.time) and model.independent
    run = Run(rng, settings.progress, marks, settings.tuning, has_level)
    with settings.counting_calls(to_fit=True):
        if settings.posterior is None:
            return (yield from choice.fit(model, run))
        return settings.posterior._method, settings.posterior._fit(model, run)


def _require_a_sample(model: Model) -> None:
    graph = model.graph
    if any(graph.censored) or (graph.likelihood_terms and (graph.masked or model.origin is None)):
        raise ModelError(
            "time follows the level of what was recorded, and censored rows would drag it down. "
            "Drop or mask those rows, since a gap counts as time passed; or leave time unset."
        )
    if not (model.independent or model.joint.has_row_terms):
        raise no_row_terms()


def calibrated(
    model: Model,
    settings: Settings,
    method: Method,
    draws: Draws | None,
    marks: Marks,
    stamps: Stamps | None = None,
) -> "Fitted":
    """The second stage, for draws that were just made or were loaded."""
    return _drafted(model, settings, method, draws, marks, stamps or Stamps()).alone()


def _drafted(
    model: Model,
    settings: Settings,
    method: Method,
    draws: Draws | None,
    marks: Marks,
    stamps: Stamps,
) -> Draft:
    corrects, robust, time = settings.calibrate, method.discounts_outliers, settings.time
    tuning, seed = settings.tuning, settings.seed
    if corrects is None:
        # NPL-MMD gives a far row no weight, so only a correction can make it count.
        unheard = isinstance(settings.posterior, NPLMMD) and bool(marks.real.any())
        corrects = settings.posterior is None or unheard or time is not None
    can_leave_out = robust or draws is None or ((corrects or time) and model.independent)
    if marks.errors.any() and not can_leave_out:
        raise SettingError(
            f"{method.description} is fitted to every row, so it cannot leave out those marked as "
            "errors. Drop them from the data and fit again."
        )
    calibration: Calibration | Opening
    with settings.counting_calls(to_fit=True):
        if time is None or draws is None:
            calibration = calibrate(
                model, draws, marks, tuning, seed, robust=robust, corrects=corrects
            )
        else:
            timeline, life = Timeline.of(stamps, len(model), len(model)), time.half_life
            calibration = begin(
                model, draws, timeline, marks, tuning, seed, half_life=life, corrects=corrects
            )
    return Draft(model, settings, method, draws, marks, corrects, calibration, stamps)


@dataclass(frozen=True, eq=False)
class Fitted:
    """An `Estimate` with its model. The dictionaries only spare a later decision some work."""

    model: Model
    settings: Settings
    estimate: Estimate
    _fingerprint: Fingerprint | None
    _scenarios: dict[tuple[int, Needs, int], ScenarioArrays] = field(default_factory=dict)
    _refits: dict[bool, "Fitted"] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, settings: Settings, estimate: Estimate) -> "Fitted":
        # The simulator has a check of its own.
        unchecked = estimate.draws is not None and not model.independent
        mark = fingerprint(model, estimate.draws) if unchecked else None
        return cls(model, replace(settings, covariates=model.covariates), estimate, mark)

    @property
    def draws(self) -> Draws | None:
        return self.estimate.draws

    @cached_property
    def reported_draws(self) -> Draws | None:
        """The default's have NPL-MMD's statistics, whichever method it chose. No decision reads
        them, so they are made only for a result or a file."""
        draws, settings = self.draws, self.settings
        is_default = settings.posterior is None and self.model.independent
        if draws is None or not is_default or "mmd" in draws.stats:
            return draws
        rng = Stream.MMD_STATISTICS.generator(settings.seed)
        return with_mmd_statistics(self.model.simulator, draws, rng)

    @property
    def calibration(self) -> Calibration:
        return self.estimate.calibration

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Those of a fit to all the rows."""
        return later_rows.whole(self.model, self.estimate.recent)

    @cached_property
    def outcome_table(self) -> Table:
        """All the rows. With `time`, dates label those that have only numbers or no labels."""
        table, history = self.model.outcome_table, self.calibration.history
        if history is None:
            return table
        labels, dates = self.model.rows.labels, self.estimate.stamps.dates
        if self.estimate.recent:
            own = (self.arguments[name] for name in self.estimate.recent)
            labels = next((v.index for v in own if isinstance(v, pd.Series | pd.DataFrame)), None)
            values = history.record.y.reshape(-1, *table.values.shape[1:])
            table = replace(table, values=cast_exactly(values, table.values.dtype))
        if (labels is None or labels.dtype.kind == "i") and dates is not None and dates.is_unique:
            labels = dates
        return replace(table, index=labels)

    @property
    def rows(self) -> Axis:
        if self.calibration.history is None:
            return self.model.rows
        return Axis(self.model.rows.name, len(self.outcome_table.values), self.outcome_table.index)

    @property
    def notes(self) -> tuple[Note, ...]:
        return () if self.draws is None else self.draws.notes

    def require_unchanged(self) -> None:
        """Refuse to go on with a model that is no longer the one that was fitted."""
        if self._fingerprint is not None:
            model = self.model
            now = Model(model.fn, model.original, model.graph.outcome, model.covariates)
            if self._fingerprint.difference(fingerprint(now, self.draws, simulate=False)):
                raise model_changed()
        elif self.draws is not None:
            self.model.simulator.require_unchanged()

    def with_estimate(self, estimate: Estimate) -> "Fitted":
        return Fitted(self.model, self.settings, estimate, self._fingerprint)

    def pooled_as(self, other: "Fitted") -> "Fitted":
        """With what the other fit has learnt from other series."""
        history = other.calibration.history
        return self.with_estimate(self.estimate.pooled(history.pooled)) if history else self

    def marked(self, marks: Marks) -> "Fitted":
        """A new fit, with the user's word on some rows."""
        self.require_unchanged()
        estimate, settings, marks = self.estimate, self.settings, self.estimate.marks.updated(marks)
        model, method, stamps = self.model, estimate.method, estimate.stamps
        if estimate.recent:
            model = binding.model_again(model, settings, self.arguments, stamps, len(marks.real))
        if method.discounts_outliers:
            return fit(model, settings, marks, stamps).pooled_as(self)
        return calibrated(model, settings, method, estimate.draws, marks, stamps).pooled_as(self)

    def for_decision(self, ambiguity: Ambiguity | None) -> "Fitted":
        """This fit, or the one that the set asks for: NPL-MMD's own, or one of all the rows."""
        draws, rule = self.draws, ambiguity and ambiguity._rule
        by_kernel = bool(rule and rule._uses_posterior_kernel and draws and draws.kernel is None)
        # Under a named NPL-MMD, which fits all the rows, the set itself guards against far ones.
        left_out = self.estimate.corrects or bool(draws and draws.verdict)
        are_real = self.settings.outliers == "real" or (
            rule and rule._outliers_are_real and left_out
        )
        if not (by_kernel or (are_real and self.calibration.doubted.any())):
            return self
        if by_kernel not in self._refits:
            self.require_unchanged()
            marks, stamps = self.estimate.marks, self.estimate.stamps
            self._refits[by_kernel] = (
                fit(self.model, replace(self.settings, posterior=NPLMMD()), marks, stamps)
                if by_kernel
                else self.marked(marks.with_the_rest_real())
            )
        return self._refits[by_kernel]

    def predict(self, asked: Query) -> Prediction:
        if (history := self.calibration.history) is not None and self.draws is not None:
            model = self.model
            if asked.fitted_rows and self.estimate.recent:
                stamps, rows = self.estimate.stamps, self.rows.size
                model = binding.model_again(model, self.settings, self.arguments, stamps, rows)
            return predict_in_time(model, self.draws, history, asked, self.require_unchanged)
        prediction = predict(self.model, self.draws, asked, self.require_unchanged)
        corrects = self.estimate.corrects
        return prediction.corrected_by(self.calibration.correction if corrects else None)

    def if_real(self, prediction: Prediction) -> Prediction | None:
        """The same prediction if the doubted rows are real; None if that is not known."""
        if (ahead := prediction.ahead) is not None:
            errors = self.estimate.marks.errors
            if ahead.history.verdict is None:
                return replace(prediction, ahead=ahead.leaving_out(errors))
            if (few := self.draws and self.draws.untrimmed) is None:
                return None
            plain = predict(self.model, few, prediction.asked, lambda: None).plain  # not repaired
            assert plain is not None
            ahead = Ahead(plain, ahead.history, ahead.places, errors)
            return replace(prediction, draws=few, plain=plain, ahead=ahead)
        corrected = replace(prediction, correction=None).corrected_by(self.calibration.if_real)
        if corrected.correction is not None:
            return corrected
        if self.draws is None or self.draws.untrimmed is None:
            return None
        return predict(self.model, self.draws.untrimmed, prediction.asked, lambda: None)

    def scenarios(self, prediction: Prediction, size: int, needs: Needs) -> ScenarioArrays:
        """Those of the next row are kept for later decisions."""
        model, predictor, draws = self.model, prediction.predictor, prediction.draws
        if predictor is None or draws is None:
            rows = model.y[~self.calibration.discounted]
            require_size("The number of rows", *rows.shape)
            shared = Scenarios(rows, uniform(len(rows)), model.columns, model.graph.discrete)
            return ScenarioArrays(shared, rows[None])
        if not predictor.cheap or draws is not self.draws:
            return make_scenarios(predictor, draws, size, needs, self.settings.seed)
        if (key := (size, needs, id(prediction.correction))) not in self._scenarios:
            self._scenarios[key] = make_scenarios(predictor, draws, size, needs, self.settings.seed)
        return self._scenarios[key]
