"""The statistical constants of the default, each with what its ablation showed.

The figures are mean regrets in percent, from `benchmarks/ablation`; docs/studies.md has its table.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The constants of `time` stand beside their code, in `time/`."""

    # The judge of odd rows

    # The model explains its rows if their Anderson-Darling statistic is under this. It spares
    # clean data the trimming's fits, and leaves them the model's own posterior. A wide fit now and
    # then explains its errors too, by which corrupted rows lose 2.0.
    explained: float = 0.3
    # A larger share on one side is a second kind of real row. Without the limit the bimodal studies
    # lose a mode: 16.1 against 4.3. With no errors at all, corrupted rows cost 763 against 19.0.
    most_errors: float = 0.25
    # The prior chance that a sample has any errors. At 0.01, clean rows gain 0.6 and corrupted ones
    # lose 17.6.
    contaminated: float = 0.5
    # The prior deviation of the log of the rows' spread over the model's. At 0.05, clean rows lose
    # 2.4.
    spread_deviation: float = 0.45
    # The prior scale of the real rows' tail. With Gaussian tails, clean rows lose 4.4, and the
    # bound covers 80% against 90%.
    tail_weight: float = 0.3
    # Errors lie at least this many times as far out as real rows. At 2, clean rows lose 5.6.
    nearest_error: float = 8.0
    # The prior deviation of the log of a group's own spread. Without groups, fits with covariates
    # lose 1.8.
    group_deviation: float = 1.5

    # Trimming

    # The share of a bootstrap's draws that first score the rows. The ablation does not feel
    # it, since nearly all its fits are made at the mode.
    central_share: float = 0.5
    # The share of the rows that the resistant fit leaves out. Without it, clean rows gain 2.1 and
    # corrupted ones lose 17.4.
    trimmed_share: float = 0.25
    # A row is readmitted if the refit expects this many such: of amounts, and of counts. Without
    # it, clean rows lose 1.9, and a rare class or event is taken for an error.
    readmission: tuple[float, float] = (0.05, 1.0)

    # The correction. Without any, clean rows lose 8.1 and corrupted ones 5.4.

    # Fewer rows, or a fit that follows them more closely, show no shape. No design of the ablation
    # comes near either limit. They keep a handful of rows from overruling a right model.
    fewest_rows: int = 8
    most_leverage: float = 0.25
    # The model's shape keeps this weight over the rows' Anderson-Darling statistic. The rows' shape
    # alone gains 0.2 on clean rows and 1.6 with covariates, and loses 1.0 on corrupted rows and 11
    # on later ones.
    trust_in_model: float = 0.25
    # The rows' quantiles are smoothed over this many normal scores, over the cube root of their
    # number. The reported series do not feel it.
    bandwidth: float = 0.4
    # The James-Stein constant of the noise scale. Without it, fits with covariates lose 1.7.
    scale_shrinkage: float = 2.0

    # The bound, which covers 90%

    # The unseen row lies this many mean excesses beyond the extreme, times the exponential of this
    # multiple of the L-skewness. Without the first it covers 83%, and without the second 88%.
    excesses: float = 1.0
    tail_growth: float = 2.25
    # A discounted row counts as this power of the chance that it is real. Without it, 83%.
    doubt_power: float = 1 / 3

    # The radius

    # `Credible`'s premium in the default set. Thirty times as much loses 0.9 on corrupted rows, and
    # gains 0.7 on later ones.
    premium: float = 0.001


TUNING = Tuning()
