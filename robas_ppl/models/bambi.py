"""A Bambi model as a function from its raw columns to a `pm.Model`.

Bambi builds the PyMC model itself, from a private copy in which each term holds its design matrix
at those columns. The formula's transforms, the levels and the priors stay as the user's model has
them. Importing this module imports neither Bambi nor PyMC.
"""

import copy
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError, ModelError, SettingError
from robas_ppl.core.notes import Kind, Note

if TYPE_CHECKING:
    import bambi as bmb
    import pymc as pm
    from bambi.model_components import DistributionalComponent
    from bambi.terms import CommonTerm, GroupSpecificTerm, HSGPTerm, ResponseTerm
    from formulae.terms import Call, Term, Variable
    from formulae.terms.call_resolver import LazyCall, LazyVariable

_T = TypeVar("_T")

# Bambi's name for the dimension of the rows.
_ROWS = "__obs__"
_MOST_NAMED = 8
# Bambi's codes for the status in `censored(y, status)`.
_CENSORING = {"left": -1, "none": 0, "right": 1}


def is_bambi_model(value: object) -> bool:
    """Whether `value` is a `bmb.Model`, without importing Bambi."""
    return "bambi" in sys.modules and isinstance(value, sys.modules["bambi"].Model)


class BambiFunction:
    """A snapshot of a Bambi model. Call it with `arguments`, or with other rows of them.

    Attributes
    ----------
    arguments
        The columns that the formulas read, and the response as numbers under its own name.
    covariates
        All of them but the response.
    factors
        The columns that define groups, and do nothing else.
    """

    def __init__(self, model: "bmb.Model") -> None:
        self.spec = _private_copy(model)
        self.response, self.predictors = _parts(self.spec)
        _require_supported(self.response, self.predictors)
        terms = [term for part in self.predictors for term in part.terms.values()]
        self.grouped = [t for part in self.predictors for t in part.group_specific_terms.values()]
        read = set().union(*(term.term.var_names for term in terms))
        if self.response.term.kind == "proportion":
            read |= {getattr(self.response.term.components[0].call.args[1], "name", None)}
        if self.response.is_censored:
            read |= {getattr(_status(self.response), "name", None)}
        # The design has the rows that are left after `dropna=True`.
        frame = self.predictors[0].design.data
        if any(len(part.design.data) != len(frame) for part in self.predictors):
            raise DataError("The formulas drop different rows. Drop incomplete rows beforehand.")
        self.frame = self.spec.data.dropna(subset=list(frame.columns))
        self.covariates = tuple(name for name in self.frame.columns if name in read)
        grouping = {name for term in self.grouped for name in term.term.factor.var_names}
        effects = [getattr(term.term, "expr", term.term) for term in terms]
        self.factors = grouping.difference(*(effect.var_names for effect in effects))

        self.arguments = {name: self.frame[name] for name in self.covariates}
        for name in self.factors.intersection(self.covariates):
            # Plain labels, since a categorical type would refuse a new group.
            self.arguments[name] = pd.Series(np.asarray(self.frame[name]), frame.index, name=name)
        self.outcome = _label(self.response)
        observed = np.asarray(self.response.data).reshape(len(frame), -1)[:, 0]
        self.arguments[self.outcome] = pd.Series(observed, frame.index, name=self.outcome)

    def __call__(self, /, **columns: Any) -> "pm.Model":
        if unknown := set(columns) - set(self.arguments):
            raise TypeError(f"the formula has no column named {sorted(unknown)}")
        frame = self._frame(columns)
        changed = {id(self.response): self._response_at(frame, np.asarray(columns[self.outcome]))}
        for part in self.predictors:
            changed |= self._terms_at(part, frame)
        shared = [self.spec.data]
        for part in self.predictors:
            shared += [part.design, part.design.response]
        spec = copy.deepcopy(self.spec, changed | {id(value): value for value in shared})
        # Bambi would centre the predictors on these rows, and not on the fitted ones.
        spec.center_predictors = False
        if spec.potentials:
            renamed = {_label(p.intercept_term): _centred_name(p) for p in self._centred_parts()}
            spec.potentials = [
                ([renamed.get(name, name) for name in np.atleast_1d(names)], constraint)
                for names, constraint in spec.potentials
            ]
        return self._finished(_built(spec))

    def columns_of(self, frame: Any) -> dict[str, Any]:
        """Its arguments, from other rows of the table."""
        if absent := [name for name in self.arguments if name not in frame.columns]:
            raise DataError(
                f"The rows lack the columns {absent}, which the formula needs. Add them."
            )
        return {name: frame[name] for name in self.arguments}

    def _frame(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """The covariates in their fitted types, in which ordered labels can be compared."""
        rows = pd.RangeIndex(len(next(iter(columns.values()))))
        frame = pd.DataFrame(index=rows)
        for name in self.covariates:
            column, fitted = pd.Series(columns[name]).set_axis(rows), self.frame[name].dtype
            if isinstance(fitted, pd.CategoricalDtype) and column.isin(fitted.categories).all():
                column = column.astype(fitted)
            frame[name] = column
        return frame

    def _response_at(self, frame: pd.DataFrame, observed: Array) -> "ResponseTerm":
        fitted = np.asarray(self.response.data)
        if self.response.term.kind == "proportion":
            observed = np.column_stack([observed, self.response.term.eval_new_data(frame)])
        elif self.response.is_censored:
            observed = np.column_stack([observed, _censoring_codes(self.response, frame)])
        elif self.response.is_constrained:
            observed = np.column_stack([observed, np.tile(fitted[0, 1:], (len(frame), 1))])
        return _with(self.response, data=observed)

    def _terms_at(self, part: "DistributionalComponent", frame: pd.DataFrame) -> dict[int, Any]:
        """The terms of one linear predictor at these rows, by the identity of the fitted ones."""
        terms, centred = dict[int, Any](), part in self._centred_parts()
        for term in part.common_terms.values():
            matrix = _evaluated(term.term, frame, term.data)
            terms[id(term)] = _with(term, data=matrix - term.data.mean(0) if centred else matrix)
        for term in part.offset_terms.values():
            terms[id(term)] = _with(term, data=_evaluated(term.term, frame, term.data))
        for term in part.hsgp_terms.values():
            terms[id(term)] = _process_at(term, frame)
        for term in part.group_specific_terms.values():
            index, new = _group_index(term, frame)
            terms[id(term)] = _with(
                term,
                predictor=_evaluated(term.term.expr, frame, term.predictor),
                group_index=index,
                groups=[*term.groups, *new],
            )
        if centred:
            terms[id(part.intercept_term)] = _with(part.intercept_term, alias=_centred_name(part))
        return terms

    def _centred_parts(self) -> list["DistributionalComponent"]:
        """The predictors whose intercept has its prior at the means of the common terms."""
        if not self.spec.center_predictors:
            return []
        return [part for part in self.predictors if part.intercept_term and part.common_terms]

    def _finished(self, model: "pm.Model") -> "pm.Model":
        """With each intercept as Bambi reports it, and rows that take the data's own labels."""
        import pymc as pm

        for part in self._centred_parts():
            intercept = model[_centred_name(part)]
            dims = model.named_vars_to_dims.get(intercept.name)
            for term in part.common_terms.values():
                means, slopes = term.data.mean(0), model[_label(term)]
                if term.coords:
                    intercept = intercept - pm.math.dot(np.atleast_1d(means), slopes)
                else:
                    intercept = intercept - means * slopes
            pm.Deterministic(_label(part.intercept_term), intercept, model, dims)
        for variable in model.deterministics:
            # A parameter with an intercept alone has one value, though Bambi gives it the rows.
            if variable.type.shape[:1] == (1,):
                model.named_vars_to_dims.pop(variable.name, None)
        model.coords[_ROWS] = None
        return model

    def without_censoring(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """New rows as not censored: in Bambi a row's limit is its outcome, which is not known."""
        if not self.response.is_censored or not given:
            return given
        name = _status(self.response).name
        first = next(iter(given.values()))
        status = pd.Series(first).map(lambda _: "none")
        return {**given, name: status if isinstance(first, pd.Series) else status.to_numpy()}

    def new_groups(self, columns: Mapping[str, Any]) -> tuple[Note, ...]:
        """A note on the groups that were not fitted. Any other level that is new is refused."""
        frame = self._frame(columns)
        for part in self.predictors:
            for term in part.common_terms.values():
                _require_known_levels(term.term, frame)
            for term in part.group_specific_terms.values():
                _require_known_levels(term.term.expr, frame)
            for term in part.hsgp_terms.values():
                _require_inside_boundary(term, frame)
        found = {term.term.factor.name: _group_index(term, frame)[1] for term in self.grouped}
        named = [f"{name} {new[:_MOST_NAMED]}" for name, new in found.items() if new]
        if not named:
            return ()
        text = (
            f"given holds groups that were not fitted: {'; '.join(named)}. Their effects are drawn "
            "from the population. If they are not new, check their spelling."
        )
        return (Note(Kind.NEW_UNITS, text),)

    def sampled(self, trace: Mapping[str, Any]) -> dict[str, Any]:
        """A trace, with the sampled variables that Bambi's `fit` shifts or leaves out."""
        if not all(isinstance(value, xr.DataArray) for value in trace.values()):
            raise SettingError("For a Bambi model, pass Trace what the model's own fit() returns.")
        draws = dict(trace)
        for part in self._centred_parts():
            names = [_label(term) for term in (part.intercept_term, *part.common_terms.values())]
            if all(name in trace for name in names):
                shifts = (_at_means(term, trace) for term in part.common_terms.values())
                draws[_centred_name(part)] = trace[names[0]] + sum(shifts)
        built = self(**self.arguments).named_vars if self.grouped else {}
        for term in self.grouped:
            for effect, scale in _scales(term, term.prior, _label(term)):
                if effect in trace and scale in trace and f"{effect}_offset" in built:
                    draws.setdefault(f"{effect}_offset", trace[effect] / trace[scale])
        return draws


def _parts(spec: "bmb.Model") -> tuple["ResponseTerm", list["DistributionalComponent"]]:
    """The response, and each parameter that has a formula. Bambi's two generations name them."""
    if hasattr(spec, "response_term"):
        return spec.response_term, list(spec.conditional_parameters.values())
    return spec.response_component.term, list(spec.distributional_components.values())


def _private_copy(model: "bmb.Model") -> "bmb.Model":
    """A formula holds the whole scope in which it was written. The copy keeps what it names."""
    from formulae.environment import Environment

    text = " ".join([model.formula.main, *model.formula.additionals])
    names = set(re.findall(r"\w+", text))
    response, predictors = _parts(model)
    terms, scopes = [response.term], [part.design.env for part in predictors]
    for part in predictors:
        for term in part.terms.values():
            grouped = hasattr(term.term, "factor")
            terms += [term.term.expr, term.term.factor] if grouped else [term.term]
    scopes += [c.env for term in terms for c in _components(term) if hasattr(c, "env")]
    replaced: dict[int, Any] = {
        id(scope): Environment([{n: scope.namespace[n] for n in names if n in scope.namespace}])
        for scope in scopes
    }
    if model.backend is not None:
        replaced[id(model.backend)] = None
    return copy.deepcopy(model, replaced)


def _require_supported(
    response: "ResponseTerm", predictors: list["DistributionalComponent"]
) -> None:
    several_columns = np.squeeze(response.data).ndim > 1
    understood = response.term.kind == "proportion" or response.is_constrained
    if response.is_censored:
        # An interval has a third column, and a status that is computed has no name to be given by.
        understood = response.data.shape[1] == 2 and hasattr(_status(response), "name")
    if several_columns and not understood:
        raise ModelError(
            f"The response {response.name} carries limits, weights or totals that a new row does "
            "not have. Write the model in PyMC; or predict with Bambi, and use rp.solve."
        )
    processes = [term for part in predictors for term in part.hsgp_terms.values()]
    if grouped := [term.name for term in processes if term.by_levels is not None]:
        raise ModelError(
            f"Bambi builds each group's basis of {grouped[0]} afresh for other rows. Leave out "
            "by=, or write the model in PyMC; or predict with Bambi, and use rp.solve."
        )


def _status(response: "ResponseTerm") -> "LazyVariable | LazyCall":
    """The last argument of `censored(y, status)`."""
    return response.term.components[0].call.args[-1]


def _censoring_codes(response: "ResponseTerm", frame: pd.DataFrame) -> Array:
    return np.array([_CENSORING[status] for status in frame[_status(response).name]])


def _process_inputs(term: "HSGPTerm", columns: Array) -> Array:
    """The columns as Bambi passes them to PyMC's `HSGP`."""
    return (columns - term.mean) / (term.maximum_distance if term.scale_predictors else 1)


def _process_at(term: "HSGPTerm", frame: pd.DataFrame) -> "HSGPTerm":
    """A Gaussian process at these rows, with the boundary and the centre of the fitted basis."""

    def centre_on_fitted_rows(changed: "HSGPTerm", process: "pm.gp.HSGP") -> None:
        # Bambi stores the process just before it uses it, and PyMC centres it on its first inputs.
        process.prior_linearized(_process_inputs(term, term.data))
        changed.centred_process = process

    process = property(lambda changed: changed.centred_process, centre_on_fitted_rows)
    return _with(term, data=_evaluated(term.term, frame, term.data), L=term.L, hsgp=process)


def _require_inside_boundary(term: "HSGPTerm", frame: pd.DataFrame) -> None:
    """Beyond its boundary the basis gives a mirror image of the function."""
    fitted = _process_inputs(term, term.data)
    new = _process_inputs(term, _evaluated(term.term, frame, term.data))
    if (np.abs(new - (fitted.min(0) + fitted.max(0)) / 2) > term.L[0]).any():
        raise DataError(
            f"given holds rows beyond the boundary of {term.name}, where its basis does not "
            "approximate the process. Fit again with a larger c or L."
        )


def _built(spec: "bmb.Model") -> "pm.Model":
    """With groups picked by index, since the copy's terms hold no sparse matrix for these rows."""
    from bambi import config

    sparse, config["SPARSE_DOT"] = config["SPARSE_DOT"], False
    try:
        spec.build()
    finally:
        config["SPARSE_DOT"] = sparse
    return spec.backend.model


def _with(term: _T, **values: Any) -> _T:
    """A copy of a term with these values, some of which are read-only properties of its class."""
    changed: Any = object.__new__(type(type(term).__name__, (type(term),), values))
    vars(changed).update(vars(term), **values)
    # Building a model with a categorical response reshapes the priors in place.
    changed.prior = copy.deepcopy(changed.prior)
    return changed


def _label(term: "CommonTerm | GroupSpecificTerm | ResponseTerm") -> str:
    return term.alias or term.name


def _centred_name(part: "DistributionalComponent") -> str:
    return f"{_label(part.intercept_term)}_centered"


def _at_means(term: "CommonTerm", trace: Mapping[str, xr.DataArray]) -> xr.DataArray:
    """What a common term adds to the predictor at the means of its columns."""
    slopes, means = trace[_label(term)], term.data.mean(0)
    if not term.coords:
        return slopes * means
    dim, (levels,) = f"{_label(term)}_dim", term.coords.values()
    return xr.dot(slopes, xr.DataArray(np.atleast_1d(means), {dim: levels}), dim=dim)


def _scales(term: "GroupSpecificTerm", prior: "bmb.Prior", name: str) -> Iterator[tuple[str, str]]:
    """The names of each variable that Bambi may write as `offset * sigma`, and of that `sigma`."""
    for key, value in prior.args.items():
        if hasattr(value, "args"):
            parent = f"{name}_{term.hyperprior_alias.get(key, key)}"
            yield from _scales(term, value, parent)
            if key == "sigma" and prior.name == "Normal":
                yield name, parent


def _components(term: "Term") -> list["Variable | Call"]:
    """The factors of an interaction. An intercept has none."""
    return getattr(term, "components", [])


def _evaluated(term: "Term", frame: pd.DataFrame, fitted: Array) -> Array:
    """The term's design matrix. A row at which it is undefined is NaN, and is refused later."""
    with np.errstate(all="ignore"):
        return np.asarray(term.eval_new_data(frame)).reshape(len(frame), *fitted.shape[1:])


def _labels(component: "Variable | Call", frame: pd.DataFrame) -> Array:
    """The level of each row, in a categorical column or call."""
    from formulae.categorical import CategoricalBox

    if not hasattr(component, "call"):
        return np.asarray(frame[component.name])
    value = component.call.eval(frame, component.env)
    return np.asarray(value.data if isinstance(value, CategoricalBox) else value)


def _require_known_levels(term: "Term", frame: pd.DataFrame) -> None:
    for component in _components(term):
        if component.kind != "categoric":
            continue
        labels = pd.unique(_labels(component, frame)).tolist()
        if unknown := [label for label in labels if label not in component.levels]:
            raise DataError(
                f"given holds the levels {unknown[:_MOST_NAMED]} of {component.name}, but the "
                f"model has effects only for {component.levels[:_MOST_NAMED]}. Use those; only a "
                "grouping factor, as in (1|group), can take new levels."
            )


def _group_index(term: "GroupSpecificTerm", frame: pd.DataFrame) -> tuple[Array, list[str]]:
    """Each row's group, and the names of the new groups, which are numbered after the fitted."""
    components = _components(term.term.factor)
    fitted = pd.MultiIndex.from_product([component.levels for component in components])
    numbers = {group: number for number, group in enumerate(fitted)}
    rows = zip(*(_labels(component, frame).tolist() for component in components), strict=True)
    index = np.array([numbers.setdefault(group, len(numbers)) for group in rows])
    return index, [":".join(map(str, group)) for group in list(numbers)[len(fitted) :]]
