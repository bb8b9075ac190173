"""Replenishment: how much to order today, given the stock on hand and on its way."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import pandas as pd

from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.dates import are_dates, like, read_dates
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.stock import terms
from robas_ppl.costs.stock.loss import StockLoss
from robas_ppl.costs.stock.terms import Terms

# A forecast runs for this many periods beyond those that the order covers, if it can.
_PERIODS_BEYOND = 3
_MOST_NAMED = 5

# Amounts by period or by age; or a table of them, with a row for each product.
_Amounts: TypeAlias = PerColumn | pd.DataFrame | Mapping[Any, Any]


@dataclass(frozen=True)
class _OfProduct:
    """One product's part of an argument. It is checked only when that product is decided."""

    key: Hashable
    value: Any = None
    fault: str = ""


@dataclass(frozen=True)
class Replenishment(Cost):
    """Order whole units today, for stock that is carried from period to period.

    The outcome is a path of demand, with a column for each coming period. With many series, any
    argument may be a Series or a mapping by key, and `on_order` or `on_hand` a DataFrame with a row
    for each key.

    Parameters
    ----------
    holding, shortage
        The cost of a unit that is left at the end of a period; and of one that is lost, or that
        waits for a period.
    lead_time
        The periods that pass before the order is on the shelf. With 0 it serves the next period.
    on_hand
        The stock now. With a `shelf_life`, one number is fresh stock, and a list has the units that
        can be sold for one more period, two more, and so on. If demand waits, it may be negative.
    on_order
        What arrives at the start of each coming period, within the lead time.
    lost_sales
        False means that unmet demand waits.
    every
        The periods between orders.
    pack, minimum, fixed
        The order is 0, or a multiple of `pack` from `minimum` up, and then costs `fixed`.
    shelf_life, waste
        The periods in which a unit can be sold, from its arrival; and the cost of each that
        expires. The oldest are sold first.
    """

    holding: PerColumn
    shortage: PerColumn
    lead_time: PerColumn = 0
    on_hand: _Amounts = 0
    on_order: _Amounts = ()
    lost_sales: bool | Mapping[Any, bool] | pd.Series = True
    every: PerColumn = 1
    pack: PerColumn = 1
    minimum: PerColumn = 0
    fixed: PerColumn = 0
    shelf_life: PerColumn | None = None
    waste: PerColumn = 0

    _convex = False
    _over_periods = True

    def __post_init__(self) -> None:
        shared = {name: v for name, v in self._arguments.items() if not _is_by_product(v)}
        for name in shared.keys() - terms.LISTS:
            terms.read_one(name, shared[name])
        if len(shared) == len(self._arguments):
            terms.read(shared)

    @property
    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _varies_by_case(self, column: Axis | None = None) -> bool:
        return True  # if only in the name that its errors give

    def _by_case(self, cases: Axis) -> list[Cost]:
        tables = {n: _by_key(n, v) for n, v in self._arguments.items() if _is_by_product(v)}
        costs: list[Cost] = []
        for key in cases.index:
            own: dict[str, Any] = {"holding": _OfProduct(key, self.holding)}
            for name, table in tables.items():
                own[name] = table.get(key) or _absent(name, key, table)
            costs.append(replace(self, **own))
        return costs

    @property
    def _product(self) -> str:
        """The start of a message."""
        keys = (v.key for v in self._arguments.values() if isinstance(v, _OfProduct))
        return next((f"For the product {_plain(key)!r}: " for key in keys), "")

    @cached_property
    def _terms(self) -> Terms:
        try:
            return terms.read({name: self._own(name) for name in self._arguments})
        except SettingError as error:
            raise SettingError(f"{self._product}{error}") from None

    def _own(self, name: str) -> Any:
        value = getattr(self, name)
        if isinstance(value, _OfProduct):
            if value.fault:
                raise SettingError(value.fault)
            return value.value
        is_list = name == "on_order" or (name == "on_hand" and self.shelf_life is not None)
        if _is_by_product(value) and not (is_list and isinstance(value, pd.Series)):
            raise SettingError(
                f"{name} is given by product, but this decision is for one series. Pick that "
                "product's value; or fit them all with fit_each, and call decide on those fits."
            )
        return value

    @property
    def _horizon(self) -> int:
        return self._terms.covered.stop + _PERIODS_BEYOND

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        own, labels = self._terms, columns.labels
        if columns.size < own.covered.stop:
            raise DataError(
                f"{self._product}The forecast has {columns.size} period(s), but with lead_time="
                f"{own.lead_time} and every={own.every} the order must last until period "
                f"{own.covered.stop}. Give at least that many, as rows of given or columns of the "
                f"samples; {self._horizon} is better."
            )
        is_dated = labels is not None and are_dates(labels)
        if is_dated and not (columns.index.is_monotonic_increasing and columns.index.is_unique):
            raise DataError(
                f"{self._product}The forecast's dates are out of order, or repeat. Give one "
                "product's coming periods, each once and the earliest first."
            )
        self._require_arrivals_on(columns.index if is_dated else None)
        return StockLoss(own, columns)

    def _require_arrivals_on(self, coming: pd.Index | None) -> None:
        """Arrivals are read by position. A pivot table drops the periods that have none, so any
        dates on them must be those of the `coming` periods, as far as those are known."""
        on_order = self._own("on_order")
        if not (isinstance(on_order, pd.Series) and are_dates(on_order.index)):
            return
        dates = read_dates("on_order", on_order.index)[: self._terms.lead_time]
        if coming is None:
            expected = dates.unique().sort_values()
        else:
            expected = read_dates("given", coming)[: len(dates)]
        if not expected.equals(like(expected, dates)):
            raise DataError(
                f"{self._product}on_order is dated {list(dates.astype(str))}, but the coming "
                f"periods are {list(expected.astype(str))}. Give it an entry for each, in order, "
                "with 0 where nothing arrives."
            )

    def _with_terms(self, later: Terms) -> "Replenishment":
        """The same product at another time, with terms that need no check."""
        moved = replace(self, on_order=())
        vars(moved)["_terms"] = later
        return moved


def _is_by_product(value: Any) -> bool:
    return isinstance(value, Mapping | pd.Series | pd.DataFrame | _OfProduct)


def _by_key(name: str, table: Any) -> dict[Hashable, _OfProduct]:
    if isinstance(table, _OfProduct):
        return {table.key: table}
    if isinstance(table, pd.DataFrame):
        # One column of stock is a number, and not a list by age.
        is_one = name != "on_order" and table.shape[1] == 1
        pairs = table.iloc[:, 0].items() if is_one else table.iterrows()
    else:
        pairs = table.items()
    made: dict[Hashable, _OfProduct] = {}
    for key, value in pairs:
        fault = f"{name} has more than one entry for it. Keep one." if key in made else ""
        made[key] = _OfProduct(key, value, fault)
    return made


def _absent(name: str, key: Hashable, table: Mapping[Hashable, Any]) -> _OfProduct:
    known = [_plain(each) for each in islice(table, _MOST_NAMED)]
    fault = f"{name} has no entry for it, only for {len(table)} such as {known}. Add one"
    fault += ", with 0 if there is none." if name in terms.LISTS else "."
    return _OfProduct(key, fault=fault)


def _plain(key: Any) -> Any:
    """Without NumPy's types, which would show in a message."""
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    return key.item() if hasattr(key, "item") else key
