"""Training rows that lack some groups, for a model that counts its groups from its data."""

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.models.model import Model


def subset(model: Model, train: Array) -> tuple[Model, Model]:
    """The model on all its rows and on the training ones, with the groups numbered alike in both.

    `len(np.unique(code))` groups are too few once a code is missing from the middle. The groups are
    then numbered anew, those of the training rows first.
    """
    try:
        training = model.subset(train)
        _ = training.independent  # finding that out refuses an index that is out of range
    except (DataError, ModelError):
        whole = model
        for name in model.covariates:
            whole = _renumbered(whole, name, train)
        if whole is model:
            raise
        return whole, whole.subset(train)
    return model, training


def _renumbered(model: Model, name: str, train: Array) -> Model:
    """With the training rows' codes first, if `name` holds codes and their order means nothing."""
    codes = model.tables[name].values
    if codes.ndim != 1 or codes.dtype.kind != "i":
        return model
    groups = np.unique(codes)
    order = np.argsort(~np.isin(groups, codes[train]), kind="stable")
    if not np.array_equal(groups, np.arange(len(groups))) or np.array_equal(order, groups):
        return model
    new = np.argsort(order)[codes]
    original = model.original[name]
    value = pd.Series(new, original.index) if isinstance(original, pd.Series) else new
    other = Model(model.fn, model.original | {name: value}, model.graph.outcome, model.covariates)
    return other if _is_the_same(model, other, order) else model


def _is_the_same(model: Model, other: Model, order: Array) -> bool:
    """Whether the density is unchanged when the groups' parameters move with their codes.

    It is not if a code also picks a group's own covariate, or a step of a random walk.
    """
    rng, sites = np.random.default_rng(0), model.graph.sites
    free = {
        name: site.start + rng.uniform(-0.5, 0.5, site.start.shape)
        for name, site in sites.items()
        if site.start is not None
    }
    values = {name: np.asarray(v) for name, v in model.graph.constrain(free).items()}
    moved = dict(values)
    for name, value in values.items():
        for axis in np.flatnonzero(np.equal(value.shape, len(order))):
            moved[name] = np.take(moved[name], order, axis)
    before, after = model.graph.log_joint(values), other.graph.log_joint(moved)
    return all(np.isclose(after[name], term, rtol=1e-9) for name, term in before.items())
