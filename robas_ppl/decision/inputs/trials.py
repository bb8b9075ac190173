"""The model at each value of the inputs that is tried: compiled once, or else built again."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.input_space import InputSpace, Region
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.models import covariates, query
from robas_ppl.models.query import Query
from robas_ppl.models.tracing.watched import watching
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.of_inputs import OfInputs
from robas_ppl.predictive.prediction import Prediction, predict

# The model is staged near both ends of each range and inside it, so that a threshold which NumPy
# applies to an input shows. Each entry is moved in by a share of its own, up to this one.
_PROBES, _INWARDS = (0.0, 1.0, 0.4), 0.01
# Models that were built for a trial are kept, as they may be chosen: this many.
_MOST_KEPT = 16
# At a chosen value, the compiled model must give this share of the real one's outcomes under so
# many draws. Rounding may flip a rare count.
_AGREEING, _COMPARED_DRAWS = 0.99, 32


class MustRebuildError(Exception):
    """The compiled model is not the user's at some value of the inputs."""


class _Rerun(NativePredictor):
    """A predictor that has been checked, at other values of the same rows."""

    def __init__(self, checked: NativePredictor, asked: Query) -> None:
        self.model, self.draws, self.asked = checked.model, checked.draws, asked
        self.cases, self.columns, self.discrete = checked.cases, checked.columns, checked.discrete
        self.variant, self.shape = self._build(asked), checked.shape
        self._simulate = self._staged(self.variant)


class Trials:
    """`ask` gives the query at any inputs. All the predictions are like the `first`.

    Checking a run of the whole model costs several times the run. So that is done for the first,
    and for any that is chosen, but not for each one tried.
    """

    def __init__(
        self,
        fitted: Fitted,
        space: InputSpace,
        ask: Callable[[Array], Query],
        first: Prediction,
        *,
        compiles: bool,
    ) -> None:
        self.fitted, self.space, self.ask, self.first = fitted, space, ask, first
        self.compiles = compiles and not fitted.model.graph.on_host
        self._functions: dict[Region, OfInputs | None] = {}
        self._kept = lru_cache(_MOST_KEPT)(lambda x: self._rebuilt(np.frombuffer(x)))

    def at(self, x: Array) -> Prediction:
        if (function := self.function(x)) is None:
            return self._kept(x.tobytes())
        asked, known, model = self.ask(x), None, self.fitted.model
        if self.first.covariates is not None:
            known = covariates.new(model, query.new_rows(model, asked.rows))
        return replace(self.first, asked=asked, plain=function.at(x), covariates=known)

    def checked(self, x: Array) -> Prediction:
        """The user's own model there, with all its checks and warnings."""
        prediction = self.fitted.predict(self.ask(x))
        if (function := self.function(x)) is not None and self.first.draws and prediction.plain:
            parameters = self.first.draws.spaced(_COMPARED_DRAWS)
            ours, real = (
                each.simulate(parameters, 1, np.random.default_rng(0)).outcomes
                for each in (function.at(x), prediction.plain)
            )
            if prediction.draws is self.first.draws and np.isclose(ours, real).mean() < _AGREEING:
                raise MustRebuildError
        return prediction

    def function(self, x: Array) -> OfInputs | None:
        """The model as a function of the continuous inputs, at these options."""
        region = self.space.region_of(x)
        if not self.compiles or region is None or not region.free.any():
            return None
        if region not in self._functions:
            self._functions[region] = self._compiled(region)
        return self._functions[region]

    def _compiled(self, region: Region) -> OfInputs | None:
        rng, predictors = np.random.default_rng(0), []
        shifts = _INWARDS * rng.uniform(0.1, 1, (len(_PROBES), int(region.free.sum())))
        xs = np.array([region.point(abs(at - s)) for at, s in zip(_PROBES, shifts, strict=True)])
        try:
            for x in xs:
                with watching(x[region.free]):
                    plain = self._rebuilt(x).plain
                    assert plain is not None
                    _ = plain.staged
                predictors.append(plain)
            return OfInputs.found(xs, predictors)
        except Exception:  # the model may refuse JAX's arrays, or inputs beyond the constraints
            return None

    def _rebuilt(self, x: Array) -> Prediction:
        fitted, first, asked = self.fitted, self.first, self.ask(x)
        if not isinstance(first.plain, NativePredictor):
            made = predict(fitted.model, first.draws, asked, fitted.require_unchanged)
            return made.corrected_by(first.correction)
        predictor, known = _Rerun(first.plain, asked), None
        if first.covariates is not None and (new := predictor.variant.rows):
            known = covariates.new(fitted.model, new)
        return replace(first, asked=asked, plain=predictor, covariates=known)
