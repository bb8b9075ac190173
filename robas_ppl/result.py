"""The schema of a result, and ArviZ's two generations. No other module knows either."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.data import Array, Axis
from robas_ppl.decision import Decisions
from robas_ppl.errors import DataError, UnboundedError
from robas_ppl.evidence import Belief
from robas_ppl.posteriors.forecast import simulate, some
from robas_ppl.radius.base import Rule
from robas_ppl.solvers.program import Program

FORMAT_VERSION = 1
_MOST_PREDICTED = 1_000_000
_ARVIZ_TAKES_TREES = not version("arviz").startswith("0.")
_PER_COLUMN = ("support_lower", "support_upper", "lengthscale")

Variable: TypeAlias = tuple[Sequence[Axis], Any]
Groups: TypeAlias = dict[str, xr.Dataset]


def _safe(name: str) -> str:
    """netCDF reads a slash in a name as a folder, so the division slash stands in for it."""
    return str(name).replace("/", "\N{DIVISION SLASH}")


def _labels(axis: Axis) -> Array:
    """Labels in a type that netCDF holds: numbers, dates without a zone, or text."""
    index = axis.index
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        return index.to_numpy()
    if index.inferred_type in ("integer", "floating"):
        return np.array(index.tolist())
    return np.array([str(label) for label in index])


def dataset(variables: Mapping[str, Variable], **attributes: Any) -> xr.Dataset:
    """A group. A dimension whose name is taken, by a variable or at another size, gains a `_`."""
    coords: dict[str, Array] = {}
    arrays = {}
    for name, (axes, values) in variables.items():
        dims: list[str] = []
        for axis in axes:
            dim = _safe(axis.name)
            while dim in variables or dim in dims or len(coords.get(dim, axis.index)) != axis.size:
                dim += "_"
            if dim not in coords or axis.labels is not None:
                coords[dim] = _labels(axis)
            dims.append(dim)
        arrays[_safe(name)] = dims, np.asarray(values).reshape([axis.size for axis in axes])
    return xr.Dataset(arrays, coords, {"format_version": FORMAT_VERSION, **attributes})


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
    groups["posterior_predictive"] = dataset(sampled({outcome: _replicates(belief)}))
    return groups


def _replicates(belief: Belief) -> Array:
    """Simulated copies of the data, for every draw or, if that is too large, for fewer."""
    draws, model = belief.draws, belief.model
    assert draws is not None
    chains, per_chain = next(iter(draws.samples.values())).shape[:2]
    values = some(draws.values, max(8, _MOST_PREDICTED // model.y.size))
    if len(values) != chains * per_chain:
        chains = 1
    rng = np.random.default_rng([belief.settings.seed, 7])
    made = simulate([draws.simulator.view], values, 1 if model.covariates else len(model), rng)
    made = made.swapaxes(0, 1).reshape(chains, -1, *model.graph.observed.shape)
    return made.astype(int) if model.graph.whole else made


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
        decided = decided.assign_coords({"label": _labels(columns)[0]})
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
