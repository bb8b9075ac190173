"""Axes, labels and selection, shared by the plots."""

from typing import Any

import numpy as np
import xarray as xr

from robas_ppl.core.errors import SettingError


def make_axes(ax: Any, count: int, across: int = 3) -> list[Any]:
    """The user's axes, or a new grid in the current style."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise SettingError(f"This plot needs {count} axes, but ax has {len(axes)}.")
        return axes[:count]
    import matplotlib.pyplot as plt

    across = min(across, count)
    down = -(-count // across)
    size = (7.5, 4.2) if count == 1 else (4.6 * across, 3.2 * down + 0.6)
    _, grid = plt.subplots(down, across, figsize=size, squeeze=False, layout="constrained")
    for spare in grid.flat[count:]:
        spare.remove()
    for each in grid.flat[:count]:
        each.spines[["top", "right"]].set_visible(False)
    return list(grid.flat[:count])


def plain(label: Any) -> str:
    """A user's label as text: matplotlib would read `$...$` as mathematics."""
    return str(label).replace("$", r"\$")


def legend(ax: Any, **options: Any) -> None:
    """A legend with every labelled line, also those whose label starts with an underscore."""
    lines = [line for line in ax.lines if not line.get_label().startswith("_child")]
    ax.legend(
        lines, [line.get_label() for line in lines], frameon=False, fontsize="small", **options
    )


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
