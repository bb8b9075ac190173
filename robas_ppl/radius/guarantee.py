"""The radius of Theorem 3.6 and Corollary 3.9 of the RoBAS paper."""

import math
from dataclasses import dataclass

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Needs, Source
from robas_ppl.radius.base import Choice, Evidence, Rule


@dataclass(frozen=True)
class Guarantee(Rule):
    """A radius whose MMD ball holds the true distribution with probability `1 - delta`.

    It needs `NPLMMD` with `MMD`, and is far more cautious than `Credible`.

    The ball holds only distributions on its support, which by default spans the scenarios and
    every data row. So the worst case bounds the true expected cost, with that probability, if no
    outcome can fall outside that range. If one can, give `MMD` a `support` that holds them all.

    Parameters
    ----------
    delta
        The probability of failure.
    contamination
        The share of rows that are not from the model. If given, the ball holds the clean
        distribution. If None, the model's misfit is estimated from the data.
    """

    delta: float = 0.05
    contamination: float | None = None

    _uses_posterior_kernel = True

    def __post_init__(self) -> None:
        checks.number("delta", self.delta, 0, 1, strict=True)
        if self.contamination is not None:
            checks.number("contamination", self.contamination, 0, 1)

    @property
    def _needs(self) -> Needs:
        return Needs.COVER

    def _check(self, source: Source, kernel: str | None) -> None:
        if kernel is None or kernel != source.kernel or source.covariates:
            raise SettingError(
                "Guarantee holds only for posterior=NPLMMD() with ambiguity=MMD(), the same kernel "
                "in both, and no covariates. Otherwise use Credible() or CrossValidated()."
            )

    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        sample = evidence.sample(0)
        if sample is None:
            raise SettingError(
                "Guarantee needs data rows from the outcome's own distribution, and there are "
                "none. Use Credible(), or give the radius as a number."
            )
        (program,), rows = evidence.programs, sample.rows
        constant = theorem_constant(len(rows), evidence.prior_rows, self.delta)
        if self.contamination is None:
            scenarios = program.scenarios
            assert scenarios.kernel is not None
            misfit = scenarios.kernel.distance(rows, scenarios.points, scenarios.weights)
            radius = misfit + constant
        else:
            # As the corollary states it. Its proof needs `constant` only once, so this errs wide.
            radius = 4 * self.contamination + 2 * constant
        solution = program.solve(radius)
        if radius < np.sqrt(2):
            return [[Choice(radius, solution)]]
        vacuous = Note(
            Kind.VACUOUS_GUARANTEE,
            f"The guarantee is vacuous: with {len(rows)} rows it needs radius {radius:.3g}, and no "
            "MMD exceeds 1.41, so the decision guards against every distribution on the support. "
            "Use more rows, or radius=Credible().",
        )
        return [[Choice(radius, solution, (vacuous,))]]


def theorem_constant(rows: int, alpha: float, delta: float) -> float:
    """Twice the bound of Lemma A.4, for a kernel bounded by one."""
    pairs, prior = (alpha + rows) * (alpha + rows + 1), alpha * (alpha + 1)
    return 2 * (
        math.sqrt(1 / rows)
        + math.sqrt((2 * (rows - 1) + prior) / pairs)
        + math.sqrt(prior / pairs)
        + math.sqrt(-2 * rows * math.log(delta)) / (alpha + rows)
    )
