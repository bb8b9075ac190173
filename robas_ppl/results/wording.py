"""Numbers, labels and lists, as they stand in a sentence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_MOST_LISTED = 6


def amount(value: float, *, signed: bool = False) -> str:
    """Three significant digits, but a large amount in full."""
    if not np.isfinite(value):
        return "unknown" if np.isnan(value) else "an unlimited amount"
    sign = "-" if value < 0 else "+" * (signed and bool(value))
    if abs(value) >= 99.95:
        return f"{sign}{abs(value):,.0f}"
    return sign + np.format_float_positional(abs(value), 3, fractional=False, trim="-")


def percent(share: float) -> str:
    """With a decimal near none or all, where rounding would hide the whole risk."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.02 or 0.98 < share < 0.9995 else f"{share:.0%}"


def names(labels: pd.Index) -> list[str]:
    """A date has no time of day unless one of them needs it."""
    if isinstance(labels, pd.MultiIndex):
        levels = [names(labels.get_level_values(at)) for at in range(labels.nlevels)]
        return [" / ".join(part for part in parts if part) for parts in zip(*levels, strict=True)]
    return labels.astype(str).where(labels.notna(), "").tolist()


def listed(items: Sequence[str], most: int = _MOST_LISTED) -> str:
    if len(items) > most:
        return f"{', '.join(items[: most - 1])} and {len(items) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1 and not noun.endswith('series'))}"
