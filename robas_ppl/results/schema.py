"""The schema of a result, and ArviZ's two generations. No other module knows either."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, UnboundedError
from robas_ppl.predictive.simulated import simulate, some
from robas_ppl.radius.base import Rule
from robas_ppl.solvers.program import Program
from robas_ppl.workflow.decision import Decisions
from robas_ppl.workflow.evidence import Belief

FORMAT_VERSION = 1
_MOST_PREDICTED = 1_000_000
_ARVIZ_TAKES_TREES = not version("arviz").startswith("0.")
_PER_COLUMN = ("support_lower", "support_upper", "lengthscale")

Variable: TypeAlias = tuple[Sequence[Axis], Any]
Groups: TypeAlias = dict[str, xr.Dataset]


def _safe(name: str) -> str:
    """netCDF reads a slash in a name as a folder, so the division slash stands in for it."""
    return str(name).replace("/", "\N{DIVISION SLASH}")


def _labels(axis: Axis) -> xr.Variable:
    """Labels in a type that netCDF holds: numbers, dates without a zone, or text.

    A date with a zone becomes its local time, and a period its start. An attribute names which.
    """
    index, attributes = axis.index, {}
    if isinstance(index, pd.PeriodIndex):
        index, attributes = index.to_timestamp(), {"period": index.freqstr}
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        if index.tz_localize(None).nunique() < index.nunique():
            index = index.tz_convert("UTC")  # the hour that comes twice when the clocks go back
        index, attributes = index.tz_localize(None), {"time_zone": str(index.tz)}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        values = index.to_numpy()
    elif index.inferred_type in ("integer", "floating"):
        values = np.array(index.tolist())
    else:
        values = np.array([str(label) for label in index])
    return xr.Variable("label", values, attributes)


def dataset(variables: Mapping[str, Variable], **attributes: Any) -> xr.Dataset:
    """A group. A dimension whose name is taken, by a variable or other labels, gains a `_`."""
    held: dict[str, Axis] = {}
    arrays = {}
    for name, (axes, values) in variables.items():
        dims: list[str] = []
        for axis in axes:
            dim = _safe(axis.name)
            while dim in variables or dim in dims or _clash(held.get(dim, axis), axis):
                dim += "_"
            if dim not in held or axis.labels is not None:
                held[dim] = axis
            dims.append(dim)
        arrays[_safe(name)] = dims, np.asarray(values).reshape([axis.size for axis in axes])
    labels = {dim: _labels(axis) for dim, axis in held.items()}
    coords = {dim: (dim, each.values, each.attrs) for dim, each in labels.items()}
    return xr.Dataset(arrays, coords, {"format_version": FORMAT_VERSION, **attributes})


def _clash(first: Axis, second: Axis) -> bool:
    if first.labels is None or second.labels is None:
        return first.size != second.size
    return not first.labels.equals(second.labels)


def merged(decided: xr.Dataset, fitted: xr.Dataset) -> xr.Dataset:
    """One group from two. Where their dimensions share a name, the model's gains a `_`."""
    shared = set(fitted.dims) & {*decided.dims, *decided.data_vars}
    return decided.merge(fitted.rename({dim: f"{dim}_" for dim in shared}))


def container(groups: Groups) -> Any:
    """The installed ArviZ's container. Version 0.23 rejects a DataTree in summaries and plots."""
    root = {"format_version": FORMAT_VERSION, "inference_library": "robas_ppl"}
    if _ARVIZ_TAKES_TREES:
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=root), **groups})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # its daily notice of version 1
        import arviz

    return arviz.InferenceData(attrs=root, **groups)


def read(result: Any, group: str, optional: bool = False) -> Any:
    """A group of a result in either container, as a Dataset."""
    if not isinstance(result, Mapping) or group not in result:
        if optional:
            return None
        raise DataError(
            f"This is not a result with a {group!r} group. Pass what fit.decide(), rp.solve() or "
            "rp.compare() returned, or the same read with arviz.from_netcdf."
        )
    found = result[group]
    found = found.to_dataset() if isinstance(found, xr.DataTree) else found
    if found.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise DataError(
            "This result was saved by a later release of robas_ppl. Upgrade to open it."
        )
    return found


def posterior_groups(belief: Belief) -> Groups:
    """The groups that describe the data and the posterior."""
    model, draws = belief.model, belief.draws
    outcome = model.graph.outcome
    axes = [model.rows, model.columns][: model.graph.observed.ndim]
    groups = {"observed_data": dataset({outcome: (axes, model.graph.observed)})}
    constants: dict[str, Variable] = {}
    for name in model.covariates:
        table = model.tables[name]
        own = list(model.graph.axes_of(name, table.values.shape)[1:])
        if table.columns is not None and own:
            own[0] = Axis(own[0].name, own[0].size, table.columns)
        constants[name] = (
            [model.rows, *own],
            table.values if table.numeric else table.values.astype(str),
        )
    if constants:
        groups["constant_data"] = dataset(constants)
    flags: dict[str, Variable] = {"outlier": ([model.rows], belief.outliers)}
    if diagnostics := belief.diagnostics:
        flags |= {"misfit": ([], diagnostics.misfit), "misfit_p_value": ([], diagnostics.p_value)}
    groups["diagnostics"] = dataset(flags)
    if draws is None:
        return groups
    known = {axis.name: axis for axis in axes}

    def sampled(arrays: Mapping[str, Array]) -> dict[str, Variable]:
        variables: dict[str, Variable] = {}
        for name, values in arrays.items():
            own = model.graph.axes_of(name, values.shape[2:])
            own = tuple(
                known[a.name] if a.name in known and known[a.name].size == a.size else a
                for a in own
            )
            variables[name] = (*map(Axis, ("chain", "draw"), values.shape[:2]), *own), values
        return variables

    attributes = {"posterior": describe(belief.settings.posterior), **draws.attributes}
    groups["posterior"] = dataset(sampled(draws.samples), **attributes)
    if draws.stats:
        groups["sample_stats"] = dataset(sampled(draws.stats), **draws.attributes)
    kept, replicates = _replicates(belief)
    predictive = dataset(sampled({outcome: replicates}))
    groups["posterior_predictive"] = predictive.assign_coords(kept)
    return groups


def _replicates(belief: Belief) -> tuple[dict[str, Array], Array]:
    """Simulated copies of the data for every draw or, if that is too large, for fewer.

    Returns the chains and draws of the posterior that they belong to, and the copies.
    """
    draws, model = belief.draws, belief.model
    assert draws is not None
    chains, per_chain = next(iter(draws.samples.values())).shape[:2]
    layout = draws.simulator.layout
    usable = np.ones((chains, per_chain), bool)
    for name in layout.shapes.keys() & draws.samples.keys():
        usable &= np.isfinite(draws.samples[name]).reshape(chains, per_chain, -1).all(axis=2)
    values = np.full((chains, per_chain, layout.size), np.nan)
    values[usable] = draws.values
    # A draw that failed in one chain is left out of them all, so that the array stays whole.
    kept_chains = (
        np.arange(chains) if usable.all(axis=0).any() else usable.sum(axis=1).argmax()[None]
    )
    most = max(8, _MOST_PREDICTED // model.y.size) // len(kept_chains)
    kept = some(np.flatnonzero(usable[kept_chains].all(axis=0)), max(most, 1))
    values = values[np.ix_(kept_chains, kept)].reshape(-1, layout.size)
    rng = np.random.default_rng([belief.settings.seed, 7])
    made = simulate([draws.simulator.view], values, 1 if model.covariates else len(model), rng)
    made = made.swapaxes(0, 1).reshape(len(kept_chains), -1, *model.graph.observed.shape)
    return {"chain": kept_chains, "draw": kept}, made.astype(int) if model.graph.whole else made


def describe(setting: Any) -> str:
    """A setting's name with its plain arguments."""
    plain = {k: v for k, v in vars(setting).items() if isinstance(v, int | float | str)}
    return f"{type(setting).__name__}({', '.join(f'{k}={v!r}' for k, v in plain.items())})"


def _price(program: Program, nominal_cost: float) -> float:
    try:
        return max(nominal_cost - program.nominal_cost(program.nominal.x), 0.0)
    except UnboundedError:
        return np.inf


def _padded(arrays: Sequence[Array], mode: Any) -> Array:
    most = max(map(len, arrays))
    return np.array(
        [np.pad(a, [(0, most - len(a))] + [(0, 0)] * (a.ndim - 1), mode) for a in arrays]
    )


def _distribution(lead: list[Axis], columns: Axis, parts: Sequence[Any]) -> xr.Dataset:
    """Weighted points, padded with points of no weight to one length."""
    points = _padded([part.points[part.weights > 0] for part in parts], "edge")
    weights = _padded([part.weights[part.weights > 0] for part in parts], "constant")
    point = Axis("point", weights.shape[1])
    return dataset(
        {"points": ([*lead, point, columns], points), "weight": ([*lead, point], weights)}
    )


def decision_groups(
    decisions: Decisions, cost: Any, ambiguity: Any, cases: Axis | None, notes: Sequence[str]
) -> Groups:
    """The groups that describe decisions."""
    loss, programs, radius = decisions.loss, decisions.programs, ambiguity.radius
    columns, by_case = programs[0].scenarios.columns, [cases] if cases else []
    sweep = isinstance(radius, tuple)
    lead = by_case + ([Axis("radius", len(radius), pd.Index(radius, float))] if sweep else [])
    pairs = [(p, c) for p, row in zip(programs, decisions.choices, strict=True) for c in row]
    solutions = [choice.solution for _, choice in pairs]
    nominal = [program.nominal_cost(choice.solution.x) for program, choice in pairs]
    figures = {
        "worst_case_cost": [s.worst.value for s in solutions],
        "nominal_cost": nominal,
        "price_of_robustness": [
            _price(p, cost) for (p, _), cost in zip(pairs, nominal, strict=True)
        ],
        "gap": [s.proved_gap for s in solutions],
        "converged": [s.converged for s in solutions],
    }
    if not sweep:
        figures["radius"] = [choice.radius for _, choice in pairs]
    single = loss.axes == (columns,) and columns.size == 1
    x = ([*lead, *loss.axes[single:]], [loss.decision(s.x) for s in solutions])
    decided = dataset(
        {"x": x} | {name: (lead, values) for name, values in figures.items()},
        cost=describe(cost),
        ambiguity=type(ambiguity).__name__,
        radius_rule=describe(radius) if isinstance(radius, Rule) else "as given",
        approximate=int(any(s.approximate for s in solutions)),
        in_outcome_units=int(loss.in_outcome_units),
        warnings="\n".join(notes),
    )
    if single and columns.labels is not None:
        decided = decided.assign_coords({"label": _labels(columns).values[0]})
    found: dict[str, Variable] = {"multiplier": (lead, [s.worst.multiplier for s in solutions])}
    for name in dict.fromkeys(name for s in solutions for name in s.worst.details):
        found[name] = lead, [s.worst.details.get(name, np.nan) for s in solutions]
    details = [program.details() for program in programs]
    for name in details[0]:
        found[name] = by_case + [columns] * (name in _PER_COLUMN), [d[name] for d in details]
    return {
        "decision": decided,
        "worst_case": _distribution(lead, columns, [s.worst for s in solutions]),
        "scenarios": _distribution(by_case, columns, [program.scenarios for program in programs]),
        "diagnostics": dataset(found),
    }
