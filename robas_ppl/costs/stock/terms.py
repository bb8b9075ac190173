"""One product's costs, lead time and stock, as plain numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import checks
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.options import Options

# A lead time, or a gap between orders, beyond this many periods is most likely in other units.
_MOST_PERIODS = 1000
# The arguments whose length depends on the others.
LISTS = ("on_hand", "on_order")


@dataclass(frozen=True)
class Terms:
    """The arguments of `Replenishment`.

    Attributes
    ----------
    on_hand
        With a shelf life, entry `i` can be sold for `i + 1` more periods. Without one there is one
        entry. The last is negative if demand is waiting.
    on_order
        An entry for each period of the lead time.
    """

    holding: float
    shortage: float
    lead_time: int
    on_hand: tuple[float, ...]
    on_order: tuple[float, ...]
    lost_sales: bool
    every: int
    options: Options
    fixed: float
    shelf_life: int | None
    waste: float

    @property
    def covered(self) -> slice:
        """The periods from the arrival of today's order to that of the next."""
        return slice(self.lead_time, self.lead_time + self.every)


def read(values: Mapping[str, Any]) -> Terms:
    own = {name: read_one(name, v) for name, v in values.items() if name not in LISTS}
    own["on_order"] = _amounts("on_order", values["on_order"], own["lead_time"])
    own["on_hand"] = _amounts("on_hand", values["on_hand"], own["shelf_life"] or 1)
    if min(own["on_order"], default=0) < 0:
        raise SettingError(
            f"on_order has {min(own['on_order']):g}, but no arrival can be negative."
        )
    lead_time, life, on_hand = own["lead_time"], own["shelf_life"], own["on_hand"]
    if len(own["on_order"]) > lead_time:
        raise SettingError(
            f"on_order has {len(own['on_order'])} arrivals, but with lead_time={lead_time} an "
            f"earlier order can arrive in only {lead_time} periods. Raise lead_time, or add what "
            "arrives before the next period's sales to on_hand."
        )
    is_by_age = np.ndim(values["on_hand"]) > 0
    if min(on_hand, default=0) < 0 and (own["lost_sales"] or len(on_hand) > 1):
        raise SettingError(
            f"on_hand is {min(on_hand):g}, but stock cannot be negative. Correct it; or, if that "
            "much demand is waiting, give one number and set lost_sales=False."
        )
    if life is None and len(on_hand) != 1:
        raise SettingError("on_hand is a list by age, which needs a shelf_life. Give one number.")
    if life is not None and is_by_age and len(on_hand) not in (life - 1, life):
        raise SettingError(
            f"on_hand has {len(on_hand)} ages, but shelf_life is {life}. List the units that can "
            f"be sold for 1, 2 and up to {life} more periods, with 0 where there are none."
        )
    if life is None and own["waste"]:
        raise SettingError("waste is the cost of a unit that expires. Set shelf_life too.")
    if life is not None:
        by_age = [0.0] * life
        if is_by_age:
            by_age[: len(on_hand)] = on_hand
        else:
            by_age[-1] = on_hand[0]  # one number is fresh stock
        own["on_hand"] = tuple(by_age)
    own["on_order"] = (own["on_order"] + (0.0,) * lead_time)[:lead_time]
    options = Options(own.pop("pack"), own.pop("minimum"))
    return Terms(**own, options=options)


def _amounts(name: str, value: Any, most: int) -> tuple[float, ...]:
    """A table is as wide as its longest row needs, so blanks and zeros past `most` are dropped."""
    entries = np.ravel(np.array(value, object)).tolist()
    while len(entries) > most and (_is_missing(entries[-1]) or entries[-1] == 0):
        entries.pop()
    return tuple(_number(name, each) for each in entries)


def read_one(name: str, value: Any) -> Any:
    """An argument that is not among the `LISTS`."""
    if name == "lost_sales":
        checks.flag(name, value)
        return bool(value)
    if name == "shelf_life" and (value is None or _is_missing(value) or value == math.inf):
        return None
    number = _number(name, value)
    if name in ("lead_time", "every", "pack", "shelf_life"):
        # A table's column of whole numbers is often of floats.
        whole = int(number) if number.is_integer() else number
        most = _MOST_PERIODS if name in ("lead_time", "every") else math.inf
        checks.count(name, whole, 0 if name == "lead_time" else 1, most)
        return whole
    checks.number(name, number)
    return number


def _is_missing(value: Any) -> bool:
    return np.ndim(value) == 0 and bool(pd.isna(value))


def _number(name: str, value: Any) -> float:
    if _is_missing(value):
        raise SettingError(f"{name} has a missing value. Fill it in, with 0 if there is none.")
    if hasattr(value, "__array__") and np.ndim(value) == 0:
        value = np.asarray(value).item()
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not math.isfinite(value):
        raise SettingError(f"{name} must be a finite number, but it is {value!r}.")
    return float(value)
