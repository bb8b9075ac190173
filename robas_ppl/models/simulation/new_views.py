"""A fitted simulator at new rows, and the refusal of rows at which it is not defined."""

from functools import partial
from weakref import WeakSet

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.models import arguments
from robas_ppl.models.graph import Arguments, Graph
from robas_ppl.models.simulation.block import Block
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.simulation.view import View
from robas_ppl.models.tracing.staging import random_keys

# Comparing more values than this takes longer than a run of the model.
_MOST_COMPARED = 1_000_000
# Twins share their blocks, and so this check of them.
_defined: WeakSet[Block] = WeakSet()


def undefined_rows(given: Table, rows: Array) -> DataError:
    """The refusal of new rows at which the model has no distribution."""
    return DataError(
        f"The model is not defined in {given.name_rows(rows)} of given: its parameters there are "
        "NaN or out of range, as after the logarithm of a negative number. Correct those rows."
    )


def views_at(simulator: Simulator, given: Arguments, cases: Axis) -> list[View]:
    """Views that together hold these new rows, in order."""
    simulator.require_unchanged()
    views = (
        _tiled(simulator, given, cases.size)
        if stand_alone(simulator, given)
        else [_appended(simulator, given, cases.size)]
    )
    start = 0
    for view in views:
        if view.block not in _defined:
            _require_defined(simulator, view, cases.index[start : start + len(view.slots)])
            _defined.add(view.block)
        start += len(view.slots)
    return views


def stand_alone(simulator: Simulator, given: Arguments) -> bool:
    """Whether these new rows can be simulated without the fitted ones before them.

    The fitted rows cannot show whether the model scales an inactive covariate by its mean, say.
    """
    model = simulator.model
    if any(name not in model.covariates for name in given):
        return simulator.row_wise and (bool(model.latents) or not model.resizable)
    return not model.covariates or simulator.row_wise


def _tiled(simulator: Simulator, given: Arguments, cases: int) -> list[View]:
    """Tiled to the length of a known block, any number of new rows shares its compiled code."""
    rows, views = simulator.short[0], []
    if cases > len(rows):
        rows = np.arange(simulator.full.rows)
    n = len(rows)
    for start in range(0, cases, n):
        size = min(n, cases - start)
        part = {k: arguments.take(v, start + np.arange(size)) for k, v in given.items()}
        make = partial(_tiled_block, simulator, rows, part, size)
        if (known := _as_fitted_rows(simulator, part)) is None:
            block = make()
        else:
            block = simulator.shared_block((simulator.likeness, n, known), make)
        views.append(View(block, np.arange(n // size * size).reshape(-1, size).T))
    return views


def _tiled_block(simulator: Simulator, rows: Array, given: Arguments, cases: int) -> Block:
    tiled = {k: arguments.take(v, np.arange(len(rows)) % cases) for k, v in given.items()}
    return _new_block(simulator, simulator.at_rows(rows, **tiled))


def _as_fitted_rows(simulator: Simulator, given: Arguments) -> tuple[int, ...] | None:
    """For a simulator with twins, a fitted row with each new one's covariates, if each has one.

    Twins agree on the fitted rows. So at such new ones, as a weekday is, one run serves them all.
    """
    model = simulator.model
    if simulator.likeness is None or not given or set(given) != set(model.covariates):
        return None
    if len(model) * sum(map(np.size, given.values())) > _MOST_COMPARED:
        return None
    same = np.array(True)
    for name, value in given.items():
        new, fitted = np.asarray(value), np.asarray(model.arguments[name])
        equal = new.reshape(len(new), 1, -1) == fitted.reshape(len(fitted), -1)
        same = same & equal.all(axis=2)
    return tuple(same.argmax(axis=1).tolist()) if same.any(axis=1).all() else None


def _appended(simulator: Simulator, given: Arguments, cases: int) -> View:
    """New rows after the training rows, for a model that numbers groups as it meets them."""
    simulator.require_later(given)
    n, held = len(simulator.model), simulator.model.arguments
    joined = {name: arguments.append(held[name], value) for name, value in given.items()}
    graph = simulator.model.at_rows(np.arange(n + cases) % n, **joined)

    def keeps_fitted_rows(graph: Graph) -> bool:
        return simulator.alike(_new_block(simulator, graph).graph, slice(n), slice(n)) is not None

    if graph is not None and not keeps_fitted_rows(graph):
        # An HSGP, say, takes its centre from the data as it is built, and must keep that one.
        graph = simulator.model.graph.with_data(held, joined, n + cases)
        graph = graph if graph is not None and keeps_fitted_rows(graph) else None
    if graph is None:
        raise ModelError(
            "The model cannot be used at new rows: a row's distribution depends on the other "
            "rows, as when the covariates are centred or scaled inside the model, or on an "
            "array that is not among the covariates. Prepare the covariates outside the model, "
            "and name all of them in covariates=[...]."
        )
    return View(_new_block(simulator, graph), n + np.arange(cases)[:, None])


def _new_block(simulator: Simulator, graph: Graph | None) -> Block:
    if graph is None or any(
        np.prod(graph.sites[name].shape) > np.prod(site.shape)
        for name, site in simulator.sites.items()
    ):
        raise DataError(
            "given holds a group, or another value, that the fitted model has no parameter "
            "for. Use only values that the model was built with."
        )
    return simulator.block_of(graph)


def _require_defined(simulator: Simulator, view: View, labels: pd.Index) -> None:
    """Refuse new rows at which the model picks a parameter that it lacks, or has no density."""
    block, rows, table = view.block, view.slots[:, 0], Table(view.slots, labels)
    if (bad := simulator.bad_index(block)) and bad.rows[rows].any():
        raise bad.in_given(table, rows)
    values = simulator.probe.values
    y = block.simulate(values, random_keys(np.random.default_rng(0), len(values)))
    undefined = ~np.isfinite(y).all(axis=2)
    if block.density is not None and not block.latents:
        # A sampler may hide a NaN parameter: Poisson's returns -1.
        undefined |= ~(block.log_density(values, y) > -np.inf)
    always = np.asarray(undefined.all(axis=0))[rows]
    if always.any():
        raise undefined_rows(table, always)
