"""Many series at a glance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robas_ppl.plots.common import make_axes, short, time_axis
from robas_ppl.plots.history import draw_set_aside, times_of
from robas_ppl.results.basis import unbroken
from robas_ppl.results.wording import amount, names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 15
# In inches: the width, and the height of a row of panels and of a bar.
_WIDTH, _ROW, _BAR = 9.0, 2.3, 0.25


def plot_largest(x: pd.Series) -> Axes:
    shown = x.sort_values(key=abs, ascending=False, kind="stable")[:_MOST_BARS][::-1]
    (panel,) = make_axes(None, 1, size=(_WIDTH, 0.8 + _BAR * len(shown)))
    bars = panel.barh(np.arange(len(shown)), shown, color="C0")
    panel.bar_label(bars, [amount(value) for value in shown], padding=3, fontsize="small")
    panel.set_yticks(np.arange(len(shown)), map(short, names(shown.index)), fontsize="small")
    panel.margins(x=0.08)
    return panel


def plot_series(pasts: Mapping[str, pd.DataFrame]) -> list[Axes]:
    """A panel for each series' latest rows."""
    axes = make_axes(None, len(pasts), 2, (_WIDTH, _ROW * ((len(pasts) + 1) // 2)))
    for panel, (name, past) in zip(axes, pasts.items(), strict=True):
        past = unbroken(past)
        when, aside = times_of(past.index), past["discounted"].to_numpy()
        panel.plot(when, past["value"].mask(aside), ".-", color="0.35", linewidth=0.7, markersize=3)
        draw_set_aside(panel, when, past["value"].to_numpy(), aside)
        time_axis(panel, when)
        panel.set_title(short(name), fontsize="medium", loc="left")
        panel.tick_params(labelsize="small")
    return axes
