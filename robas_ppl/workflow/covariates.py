"""A model's covariates as one matrix of numbers, on which the size of its noise may depend."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robas_ppl.core import data
from robas_ppl.core.data import Array
from robas_ppl.models.model import Model


def _usable(model: Model) -> list[str]:
    """Not an argument that also holds the outcome, whose new rows are only stand-ins."""
    return [
        name
        for name in model.covariates
        if model.tables[name].numeric
        and name not in model.sources
        and len(model.tables[name].values) == len(model)
    ]


def _side_by_side(parts: list[Array], rows: int) -> Array:
    return np.hstack([np.empty((rows, 0)), *(part.reshape(rows, -1) for part in parts)])


def fitted(model: Model) -> Array:
    """A row for each training row; or one, of no columns, if the model has no covariates.

    A value that the model imputes counts as its column's mean.
    """
    parts = [model.tables[name].values for name in _usable(model)]
    values = np.ma.masked_invalid(_side_by_side(parts, len(model) if model.covariates else 1))
    return np.where(values.mask, values.mean(axis=0).filled(0.0), values.data)


def new(model: Model, values: Mapping[str, Any], unspecified: tuple[str, ...], rows: int) -> Array:
    """The same columns for new rows. An argument that was not given whole is NaN."""
    parts = []
    for name in _usable(model):
        if any(missing.split("[")[0] == name for missing in unspecified):
            parts.append(np.full((rows, model.tables[name].values[0].size), np.nan))
        else:
            parts.append(data.read_with_gaps(name, values[name]).values)
    return _side_by_side(parts, rows)
