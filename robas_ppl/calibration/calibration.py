"""The calibration of a fit: one value, made once from its draws and its rows."""

from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.calibration import correction, misfit, scored_rows
from robas_ppl.calibration.correction import Correction
from robas_ppl.calibration.judge import judge
from robas_ppl.calibration.misfit import Misfit
from robas_ppl.calibration.scored_rows import MOST_DRAWS, ScoredRows, most_central, simulate_rows
from robas_ppl.calibration.time.history import History
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.streams import Stream, verdict_generator
from robas_ppl.core.verdict import Marks, Verdict
from robas_ppl.models.model import Model

SHARE_OF_A_BUDGET = scored_rows.SHARE_OF_A_BUDGET + misfit.SHARE_OF_A_BUDGET


@dataclass(frozen=True)
class Calibration:
    """With `time` there is a `history`, in place of the corrections and the misfit. Otherwise those
    are None unless there are draws, and the rows are independent.

    Attributes
    ----------
    discounted
        The rows that the fit or the predictive leaves out.
    doubted
        Those of them that the user did not mark, and that may be real.
    verdict
        None where the rows cannot be judged one by one.
    correction, if_real
        From the rows that are not discounted; and from the doubted ones as well.
    """

    discounted: Array
    doubted: Array
    verdict: Verdict | None
    correction: Correction | None = None
    if_real: Correction | None = None
    misfit: Misfit | None = None
    history: History | None = None

    @classmethod
    def of(cls, history: History) -> "Calibration":
        verdict = history.errors.verdict
        return cls(verdict.errors, verdict.errors & ~history.marks.errors, verdict, history=history)


def calibrate(
    model: Model,
    draws: Draws | None,
    marks: Marks,
    tuning: Tuning,
    seed: int,
    *,
    robust: bool,
    corrects: bool,
) -> Calibration:
    """The errors are discounted if the posterior is `robust`, or if the rows are to correct it."""
    if draws is None or not model.independent:
        verdict = None if draws is None else draws.verdict
        discounted = marks.errors if verdict is None else verdict.errors
        return Calibration(discounted, discounted & ~marks.errors, verdict)
    values = model.simulator.flatten(draws.spaced(MOST_DRAWS))
    made = simulate_rows(model, values, Stream.ROW_SCORES.generator(seed))
    rows = made.scored(model)
    judged = rows
    if draws.verdict is None and robust:
        judged = score_by_central_draws(model, values, tuning)
    verdict, groups = judge(judged, tuning)
    verdict = replace(draws.verdict or verdict.marked(marks), scores=judged.furthest)
    discounted = verdict.errors if robust or corrects else np.zeros(len(model), bool)
    doubted = discounted & ~marks.errors

    def correction_from(kept: Array) -> Correction:
        return correction.fit(model, made, rows, kept, groups, tuning)

    from_kept = correction_from(~discounted)
    return Calibration(
        discounted,
        doubted,
        verdict,
        from_kept,
        correction_from(~discounted | doubted) if doubted.any() else from_kept,
        misfit.measure(model.simulator, values, made.by_row(), ~discounted, draws.kernel, seed),
    )


def score_by_central_draws(model: Model, values: Array, tuning: Tuning) -> ScoredRows:
    """With few rows, some draws of a bootstrap weight the errors enough to fit, and hide, them."""
    central = most_central(values, tuning.central_share)
    return simulate_rows(model, central, verdict_generator()).scored(model)
