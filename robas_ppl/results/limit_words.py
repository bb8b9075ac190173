"""What the summary and the warnings say of a decision's limits."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from robas_ppl.core.limit_status import Accuracy, LimitStatus
from robas_ppl.core.notes import Kind, Note
from robas_ppl.results.wording import listed

# With more limits than this, the summary gives one line for each kind.
_MOST_LINES = 6
# The widest tolerance of any set's worst case: a limit missed by less, relatively, counts as met.
_TOLERANCE = 1e-3


def summarised(limits: xr.Dataset) -> str:
    """A line for each limit, or for each kind if there are many, with ranges over the rest."""
    names = limits["limit" if limits.sizes["limit"] <= _MOST_LINES else "kind"].values
    lines = []
    for name in dict.fromkeys(names):
        part = limits.isel(limit=names == name)
        line = (
            f"{name} {_range(part['required'])}: {_range(part['worst_case'])} at worst, "
            f"{_range(part['nominal'])} nominal, slack {_range(part['slack'].round(6))}"
        )
        if (
            abs(part.get("if_real", np.nan) - part["nominal"]) > _TOLERANCE * abs(part["nominal"])
        ).any():
            line += f", {_range(part['if_real'])} if the discounted rows are real"
        if part["shadow_price"].notnull().any():
            line += f", shadow price {_range(part['shadow_price'])}"
        caveats = sorted(set(part["accuracy"].values) - {Accuracy.EXACT})
        lines.append(f"{line} ({', '.join(caveats)})" if caveats else line)
    return "\n".join(lines)


def binding(limits: xr.Dataset) -> list[str]:
    """The limits that change some decision. An earlier release recorded only their prices."""
    binds = limits.get("binds", limits["shadow_price"] > 0).astype(bool)
    binds = binds.any([dim for dim in binds.dims if dim != "limit"])
    return [str(name) for name in limits["limit"].values[binds.values]]


def in_words(limits: xr.Dataset) -> str:
    def stated(name: str) -> str:
        own = limits.sel(limit=name)
        bound = "at most" if own["kind"] == "Limit" else "at least"
        return (
            f"{name} ({bound} {_range(own['required'])}, and {_range(own['nominal'])} is expected)"
        )

    if binds := binding(limits):
        verb = "limit that binds is" if len(binds) == 1 else "limits that bind are"
        return f"The {verb} {listed([stated(name) for name in binds])}."
    return f"No limit binds: {listed([stated(name) for name in limits['limit'].values])}."


def _range(values: xr.DataArray) -> str:
    low, high = (f"{end + 0.0:.4g}" for end in (np.nanmin(values), np.nanmax(values)))
    return low if low == high else f"{low} to {high}"


def limit_notes(statuses: Sequence[LimitStatus]) -> tuple[Note, ...]:
    """From the statuses of all the cases and radii."""
    notes = []
    if at_edge := [each for each in statuses if each.at_edge]:
        text = (
            f"{named(at_edge)} takes an order for the largest outcome that the rows or the "
            "scenarios show. Larger ones may come, so the true level may be lower than the one "
            "reported. Lower p, or use more rows; with a model, raise scenarios."
        )
        notes.append(Note(Kind.LIMIT_AT_EDGE, text))
    if unmet := [each for each in statuses if is_unmet(each, each.worst_case)]:
        text = (
            f"x does not meet {named(unmet)}: its worst case is {unmet[0].worst_case:.4g}, and "
            f"{unmet[0].required:g} is required."
        )
        notes.append(Note(Kind.UNMET_LIMIT, text))
    return tuple(notes)


def is_unmet(status: LimitStatus, level: float) -> bool:
    """At this level. A `Limit` is a ceiling, and the others are floors."""
    slack = status.required - level if status.kind == "Limit" else level - status.required
    size = max(abs(status.required), abs(status.nominal))
    return slack < -_TOLERANCE * size


def named(statuses: Sequence[LimitStatus]) -> str:
    first = statuses[0]
    name = f"{first.kind}[{first.column}]" if first.column else first.kind
    return name if len(statuses) == 1 else f"{name} (and {len(statuses) - 1} more)"
