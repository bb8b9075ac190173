"""A model with its draws and their calibration: all that a decision needs of the data."""

from dataclasses import dataclass, field, replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.calibration.calibration import Calibration, calibrate
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.errors import SettingError
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, ScenarioArrays, Scenarios, require_size, uniform
from robas_ppl.core.verdict import Marks
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.simulator import model_changed
from robas_ppl.posteriors import choice
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.predictive.prediction import Prediction, predict
from robas_ppl.predictive.scenarios import make_scenarios


@dataclass(frozen=True)
class Estimate:
    """What a fit found, as plain data. `draws` is None if the rows themselves are the scenarios.

    `corrects` says whether the rows correct the predictive.
    """

    method: Method
    draws: Draws | None
    marks: Marks
    corrects: bool
    calibration: Calibration


def fit(model: Model, settings: Settings, marks: Marks | None = None) -> "Fitted":
    """Fit, and then calibrate. `settings.posterior` stays None if the method was left to us."""
    if marks is None:
        marks = Marks.none(len(model))
        marks = marks.with_the_rest_real() if settings.outliers == "real" else marks
    rule = settings.ambiguity and settings.ambiguity._rule
    if settings.posterior is None and rule and rule._uses_posterior_kernel:
        settings = replace(settings, posterior=NPLMMD())
    run = Run(np.random.default_rng(settings.seed), settings.progress, marks, settings.tuning)
    draws: Draws | None
    if settings.posterior is None:
        method, draws = choice.fit(model, run)
    else:
        method, draws = settings.posterior._method, settings.posterior._fit(model, run)
    return calibrated(model, settings, method, draws, marks)


def calibrated(
    model: Model, settings: Settings, method: Method, draws: Draws | None, marks: Marks
) -> "Fitted":
    """The second stage, for draws that were just made or were loaded."""
    corrects, robust = settings.calibrate, method.discounts_outliers
    if corrects is None:
        # NPL-MMD gives a far row no weight, so only a correction can make it count.
        unheard = isinstance(settings.posterior, NPLMMD) and bool(marks.real.any())
        corrects = settings.posterior is None or unheard
    can_leave_out = robust or draws is None or (corrects and model.independent)
    if marks.errors.any() and not can_leave_out:
        raise SettingError(
            f"{method.description} is fitted to every row, so it cannot leave out those marked as "
            "errors. Drop them from the data and fit again."
        )
    calibration = calibrate(
        model, draws, marks, settings.tuning, settings.seed, robust=robust, corrects=corrects
    )
    return Fitted.of(model, settings, Estimate(method, draws, marks, corrects, calibration))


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

    @property
    def calibration(self) -> Calibration:
        return self.estimate.calibration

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

    def marked(self, marks: Marks) -> "Fitted":
        """A new fit, with the user's word on some rows."""
        self.require_unchanged()
        estimate, marks = self.estimate, self.estimate.marks.updated(marks)
        if estimate.method.discounts_outliers:
            return fit(self.model, self.settings, marks)
        return calibrated(self.model, self.settings, estimate.method, estimate.draws, marks)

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
            self._refits[by_kernel] = (
                fit(self.model, replace(self.settings, posterior=NPLMMD()), self.estimate.marks)
                if by_kernel
                else self.marked(self.estimate.marks.with_the_rest_real())
            )
        return self._refits[by_kernel]

    def predict(self, asked: Query) -> Prediction:
        prediction = predict(self.model, self.draws, asked, self.require_unchanged)
        corrects = self.estimate.corrects
        return prediction.corrected_by(self.calibration.correction if corrects else None)

    def if_real(self, prediction: Prediction) -> Prediction | None:
        """The same prediction if the doubted rows are real; None if that is not known."""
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
