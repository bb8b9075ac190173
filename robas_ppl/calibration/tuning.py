"""The statistical constants of the default."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Fields."""

    explained: float = 0.3
    most_errors: float = 0.25
    contaminated: float = 0.5
    spread_deviation: float = 0.45
    tail_weight: float = 0.3
    nearest_error: float = 8.0
    group_deviation: float = 1.5
    central_share: float = 0.5
    trimmed_share: float = 0.25
    readmission: tuple[float, float] = (0.05, 1.0)
    fewest_rows: int = 8
    most_leverage: float = 0.25
    trust_in_model: float = 0.25
    bandwidth: float = 0.4
    scale_shrinkage: float = 2.0
    excesses: float = 1.0
    tail_growth: float = 2.25
    doubt_power: float = 1 / 3
    premium: float = 0.001


TUNING = Tuning()
