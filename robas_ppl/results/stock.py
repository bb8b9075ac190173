"""The `stock` group of a result: what is expected of each coming period after an order."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.projection import Projection
from robas_ppl.results.schema import Variable, dataset

# Before the name of a figure for all the periods that the order covers.
_OF_THE_ORDER = "order_"


def stock_group(lead: Sequence[Axis], columns: Axis, each: Sequence[Projection]) -> xr.Dataset:
    period, first = Axis("period", columns.size, columns.labels), each[0]
    variables: dict[str, Variable] = {
        name: ([*lead, period], np.array([own.by_period[name] for own in each]))
        for name in first.by_period
    }
    for name in first.of_the_order:
        variables[_OF_THE_ORDER + name] = lead, [own.of_the_order[name] for own in each]
    variables |= {"on_hand": ([], first.on_hand), "on_order": ([], first.on_order)}
    covered = np.zeros(period.size, bool)
    covered[first.covered] = True
    return dataset(variables | {"covered": ([period], covered)})


def of_the_order(stock: xr.Dataset) -> dict[str, Array]:
    """The columns that a purchase list has beside the order."""
    return {
        str(name).removeprefix(_OF_THE_ORDER): values.values.ravel()
        for name, values in stock.items()
        if str(name).startswith(_OF_THE_ORDER)
    }
