"""The model rebuilt for a query: at other arguments, at new rows, or as it was fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.models import arguments, query, sequences
from robas_ppl.models.graph import Graph
from robas_ppl.models.joint import Joint, Target
from robas_ppl.models.languages import joint_of
from robas_ppl.models.model import Model
from robas_ppl.models.query import NewRows, Query
from robas_ppl.models.simulation.new_views import stand_alone


@dataclass(frozen=True)
class Variant:
    """A model, and what to take from a run of it.

    Attributes
    ----------
    rows
        The new rows, if there are any.
    wanted
        Where they stand along the outcome's first dimension.
    redrawn
        Fitted sites whose values belong to other rows, and so are drawn afresh.
    starts_with_data
        Whether the outcome's first rows are the fitted ones.
    """

    graph: Graph
    joint: Joint
    target: Target
    rows: NewRows | None = None
    wanted: slice | None = None
    redrawn: frozenset[str] = frozenset()
    starts_with_data: bool = True


def build(model: Model, asked: Query, repaired: Array | None, stand_in: int = 0) -> Variant:
    """`repaired` is the outcome without its errors. See `query.new_rows` for `stand_in`."""
    base, data = model.repaired(repaired)
    name = asked.outcome or model.graph.outcome
    if asked.fitted_rows or (asked.outcome and not asked.rows) or _is_one_observation(model, asked):
        graph = rebuilt(model, base | dict(asked.changes))
        # A longer outcome holds a forecast of its own, after the data.
        redraw = len(graph.observed) == len(model)
        # Dependent rows keep their data for any other variable, which may be a forecast from them.
        redraw &= name == graph.outcome or model.independent
        return Variant(graph, joint_of(graph, data), _target(model, asked, 0 if redraw else None))
    rows = query.new_rows(model, asked.rows, stand_in, asked.outcome)
    if model.independent and _rows_stand_alone(model, asked):
        return _in_place_of_the_data(model, asked, rows, _target(model, asked, 0))
    if model.independent:
        model.simulator.require_later(rows.values)
    graph = _after_the_data(model, base | dict(asked.changes), rows, stand_in)
    target = _target(model, asked, len(model))
    return Variant(graph, joint_of(graph, data), target, rows, slice(-rows.cases.size, None))


def _target(model: Model, asked: Query, known_rows: int | None) -> Target:
    """What is asked for is a new draw, and no record. So the other observed sites are drawn too,
    unless they are given, or their data may be what a forecast starts from."""
    graph = model.graph
    name = asked.outcome or graph.outcome
    redrawn = {name}
    if name != graph.outcome and model.independent:
        redrawn |= {*graph.independent_observed} - {*model.covariates, *asked.changes}
    return Target(name, known_rows, asked.uncensored, frozenset(redrawn & {*graph.other_observed}))


def _rows_stand_alone(model: Model, asked: Query) -> bool:
    counts_its_groups = bool(model.covariates) and model.simulator.counts_its_groups
    return stand_alone(model.simulator, asked.rows) and not counts_its_groups


def has_new_groups(model: Model, rows: NewRows) -> bool:
    """Whether a model that counts its groups from its data would count more with these rows."""
    if not model.simulator.counts_its_groups:
        return False
    try:
        sites = _after_the_data(model, model.arguments, rows, 0).sites
    except ModelError:
        return False  # the simulator has its own words for rows that the model cannot take
    return any(
        name in sites and sites[name].shape != site.shape
        for name, site in model.simulator.sites.items()
    )


def _is_one_observation(model: Model, asked: Query) -> bool:
    """Such as a count of conversions: what is predicted is another like it."""
    return len(model) == 1 and not asked.rows


def rebuilt(model: Model, changed: Mapping[str, Any]) -> Graph:
    """The model at these arguments."""
    try:
        return model.graph.rebuild(changed)
    except Exception as error:
        raise DataError(
            f"The model failed at what was given ({error!r}). given takes new rows of "
            f"{query.row_arguments(model)}, and new values for the model's other arguments."
        ) from error


def _in_place_of_the_data(model: Model, asked: Query, rows: NewRows, target: Target) -> Variant:
    """Independent rows need no others beside them. They are repeated up to the fitted length."""
    cases = rows.cases.size
    size = max(cases, len(model))
    tiled = {name: arguments.take(v, np.arange(size) % cases) for name, v in rows.values.items()}
    graph = rebuilt(
        model, model.arguments_at(np.arange(size) % len(model), tiled) | dict(asked.changes)
    )
    if len(graph.observed) != size:
        raise DataError(f"The model's size is fixed, so give at most {len(model)} rows at a time.")
    return Variant(
        graph, joint_of(graph), target, rows, slice(cases), frozenset(model.latents), False
    )


def _after_the_data(model: Model, base: Mapping[str, Any], rows: NewRows, stand_in: int) -> Graph:
    """Dependent rows follow the fitted ones, and every argument along them grows alike."""
    added, longer = rows.cases.size, _without_the_rows_dimension(model, base, rows.cases.size)
    for name in model.along_rows:
        new = (
            rows.values[name]
            if name in rows.values
            else query.stand_ins(model, name, added, stand_in)
        )
        longer[name] = arguments.append(base[name], new)
    lengths = {len(model.tables[name].values) for name in model.along_rows} | {len(model)}
    counts = {
        n: v + added
        for n, v in base.items()
        if type(v) is int and v in lengths and v == model.arguments.get(n)
    }
    failure = None
    # A number can equal the number of rows by chance, so it is raised only if that is needed.
    for attempt in [longer, longer | counts] if counts else [longer]:
        try:
            graph = model.graph.rebuild(attempt)
        except Exception as error:
            failure = error
        else:
            if len(graph.observed) == len(model) + added:
                return graph
    if model.origin is None and (grown := model.graph.lengthened(longer, len(model) + added)):
        return grown
    raise ModelError(
        "The model cannot take further rows after the fitted ones, since its size is fixed in it. "
        f'For the fitted rows, pass given="observed". Otherwise: {sequences.HOW_TO_FORECAST}'
    ) from failure


def _without_the_rows_dimension(
    model: Model, base: Mapping[str, Any], added: int
) -> dict[str, Any]:
    """It grows with the rows. PyMC's users set it too, as its new labels or its whole length."""
    others, dim = dict(base), model.rows.name
    if dim in others and dim not in model.arguments:
        size = len(others[dim]) if np.ndim(others[dim]) else others[dim]
        if size == added <= len(model):
            del others[dim]
        elif size != len(model) + added:
            raise DataError(
                f"given makes {dim!r} {size} long, but holds {added} new rows, which follow the "
                f"{len(model)} fitted ones. Give only the new rows, and leave {dim!r} out."
            )
    return others


def require_same_labels(fitted: Mapping[str, tuple[Axis, ...]], graph: Graph) -> None:
    """A variable that has grown must have its fitted entries first."""
    for name, site in graph.sites.items():
        for before, now in zip(fitted.get(name, ()), site.axes, strict=False):
            if before.labels is None or now.labels is None or now.size < before.size:
                continue
            if now.labels[: before.size].isin(before.labels).any() and not now.labels[
                : before.size
            ].equals(before.labels):
                raise DataError(
                    f"given reorders {now.name!r}: it was fitted as {list(before.labels)[:8]}, and "
                    f"now starts {list(now.labels)[:8]}. Put new labels after the fitted ones."
                )
