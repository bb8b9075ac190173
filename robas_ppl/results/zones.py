"""Time zones as the text that a file holds."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pandas as pd

# How dateutil and pytz print their zones, which pandas cannot read back.
_FILE = re.compile(r"tz(?:file|str)\('(?:.*zoneinfo/)?(.+)'\)")
_SECONDS = re.compile(r"tzoffset\(.*, (-?\d+)\)")
_MINUTES = re.compile(r"pytz\.FixedOffset\((-?\d+)\)")


def name_of(zone: tzinfo) -> str:
    """A fixed offset is written out, since its own name, such as "CET", may mean another zone."""
    offset = None if isinstance(zone, ZoneInfo) else zone.utcoffset(None)
    return str(zone if offset is None else timezone(offset))


def named(name: str) -> tzinfo | None:
    """The zone from `name_of` or from `str`, which releases up to 0.2.0 wrote; None if unknown."""
    if name == "tzutc()":
        return UTC
    if found := _SECONDS.fullmatch(name):
        return timezone(timedelta(seconds=int(found[1])))
    if found := _MINUTES.fullmatch(name):
        return timezone(timedelta(minutes=int(found[1])))
    if found := _FILE.fullmatch(name):
        name = f"dateutil/{found[1]}"
    try:
        return pd.Timestamp(0, tz=name).tz
    except (KeyError, ValueError):
        return None
