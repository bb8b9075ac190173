"""Axes, labels and selection, shared by the plots."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

# One axes or several, as `pyplot.subplots` returns them.
Panels: TypeAlias = "Axes | Sequence[Axes] | NDArray[np.object_]"

# In inches: a figure with one panel, each panel of a grid, and the room for a grid's labels.
_SINGLE_SIZE = (7.5, 4.2)
_PANEL_WIDTH, _PANEL_HEIGHT, _MARGIN = 4.6, 3.2, 0.6
_LONGEST_LABEL = 40


def make_axes(
    ax: Panels | None, count: int, across: int = 3, size: tuple[float, float] | None = None
) -> list[Axes]:
    """The user's axes, or a new grid in the current style."""
    if ax is not None:
        axes = list(np.asarray(ax).flat)
        if len(axes) < count:
            raise SettingError(f"This plot needs {count} axes, but ax has {len(axes)}.")
        return axes[:count]
    import matplotlib.pyplot as plt

    across = min(across, count)
    down = math.ceil(count / across)
    if size is None:
        grid_size = _PANEL_WIDTH * across, _PANEL_HEIGHT * down + _MARGIN
        size = _SINGLE_SIZE if count == 1 else grid_size
    _, grid = plt.subplots(down, across, figsize=size, squeeze=False, layout="constrained")
    for spare in grid.flat[count:]:
        spare.remove()
    for each in grid.flat[:count]:
        each.spines[["top", "right"]].set_visible(False)
    return list(grid.flat[:count])


def plain(label: object) -> str:
    """A user's label as text: matplotlib would read `$...$` as mathematics."""
    return str(label).replace("$", r"\$")


def short(label: object) -> str:
    """`plain`, and cut to a length that leaves room for the plot."""
    text = str(label)
    return plain(text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…")


def time_axis(ax: Axes, when: pd.Index) -> None:
    """Dates in their shortest clear form; and whole numbers for anything else."""
    from matplotlib import dates, ticker

    if when.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))


def legend(ax: Axes, *, outside: bool = False) -> None:
    """A legend with every labelled line, also those whose label starts with an underscore."""
    # matplotlib names a line that was given no label "_child0", "_child1" and so on.
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    ax.legend(
        lines,
        [str(line.get_label()) for line in lines],
        frameon=False,
        fontsize="small",
        loc="center left" if outside else None,
        bbox_to_anchor=(1, 0.5) if outside else None,
    )


def scale_for_radii(ax: Axes, radii: Array) -> None:
    """A logarithmic axis for these sorted radii, with room for a radius of zero."""
    if radii[0] > 0:
        ax.set_xscale("log")
    elif len(radii) > 1:
        ax.set_xscale("symlog", linthresh=radii[1])


def pick(group: xr.Dataset, **positions: int) -> xr.Dataset:
    """Select by position along those of these dimensions that the group has."""
    for dim, position in positions.items():
        if dim in group.dims:
            if not -group.sizes[dim] <= position < group.sizes[dim]:
                raise SettingError(
                    f"{dim} must be a position below {group.sizes[dim]}, not {position}."
                )
            group = group.isel({dim: position})
    return group
