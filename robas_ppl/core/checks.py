"""Validation of settings, with messages that name the setting."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from robas_ppl.core.errors import SettingError


def number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, strict: bool = False
) -> None:
    """Require a finite number from `low` to `high`; `strict` excludes both ends."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        inside = low < float(value) < high if strict else low <= float(value) <= high
        if inside:
            return
    wanted = f"above {low:g}" if strict else f"of at least {low:g}"
    if high < math.inf:
        wanted += f" and {'below' if strict else 'at most'} {high:g}"
    raise SettingError(f"{name} must be a finite number {wanted}, but it is {value!r}.")


def count(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Require a whole number from `low` to `high`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise SettingError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    if int(value) > high:
        raise SettingError(f"{name}={value} is beyond the limit of {high:,}. Lower {name}.")


def choice(name: str, value: object, options: Collection[str]) -> None:
    """Require one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise SettingError(f"{name} must be one of {list(options)}, but it is {value!r}.")


def flag(name: str, value: object) -> None:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise SettingError(f"{name} must be True or False, but it is {value!r}.")


def function(name: str, value: object, *, optional: bool = False) -> None:
    """Require a callable, or None if `optional`."""
    if not (callable(value) or (optional and value is None)):
        raise SettingError(f"{name} must be a function, but it is {value!r}.")


def instance(name: str, value: object, kind: type, example: str) -> None:
    """Require a settings object of the given kind."""
    if not isinstance(value, kind):
        raise SettingError(f"{name} must be a setting such as {example}, but it is {value!r}.")


def describe(setting: object) -> str:
    """A setting's name with its plain arguments."""
    plain = [f"{k}={v!r}" for k, v in vars(setting).items() if isinstance(v, int | float | str)]
    return f"{type(setting).__name__}({', '.join(plain)})"
