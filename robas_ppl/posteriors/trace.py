"""A finished MCMC run or variational fit, reused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from robas_ppl.core.data import SAMPLE_DIMS, Array, Axis, align
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Source
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.graph import Graph
from robas_ppl.models.model import Model
from robas_ppl.models.numpyro.censored import RightCensoredCounts
from robas_ppl.models.numpyro.graph import NumPyroGraph, read_mcmc
from robas_ppl.models.numpyro.sites import core_of
from robas_ppl.models.simulation import domain
from robas_ppl.models.validation import require_valid_data
from robas_ppl.posteriors import variational
from robas_ppl.posteriors.base import Posterior, Run
from robas_ppl.posteriors.mcmc import from_samples


@dataclass(frozen=True, eq=False)
class Trace(Posterior):
    """Use a posterior that you already have. Nothing is fitted.

    Parameters
    ----------
    trace
        A NumPyro `MCMC` object, an `InferenceData`, a `DataTree`, or a dict of samples, each of
        shape `(draw, ...)` or `(chain, draw, ...)`. Or a variational fit: what `pm.fit` returns,
        or what NumPyro's `SVI.run` does, or its `params`.
    guide
        The guide of a NumPyro `SVI`.
    """

    trace: Any = field(repr=False)
    guide: Callable[..., Any] | None = field(default=None, repr=False)

    _takes_any_model = True

    def __post_init__(self) -> None:
        if self.guide is not None or variational.is_svi(self.trace):
            object.__setattr__(self, "trace", variational.parameters(self.trace, self.guide))
        elif variational.is_of_pymc(self.trace):
            object.__setattr__(self, "trace", variational.sample_pymc(self.trace))
        if isinstance(self.trace, xr.DataTree) and not self.trace.children:
            object.__setattr__(self, "trace", self.trace.to_dataset())
        if hasattr(self.trace, "get_samples"):
            if self.trace.last_state is None:
                raise SettingError("The MCMC object has not been run. Call its run() first.")
        elif not isinstance(self.trace, Mapping):
            raise SettingError(
                "trace must be a NumPyro MCMC object, an InferenceData, a DataTree or a dict of "
                f"samples, not {type(self.trace).__name__}. Open a file with arviz.from_netcdf."
            )
        elif hasattr(self.trace, "groups") and "posterior" not in self.trace:
            raise SettingError("The trace has no posterior group. Pass the result of sampling.")

    def _source(self, covariates: tuple[str, ...]) -> Source:
        return Source("Trace(...)", has_draws=True, can_refit=False, covariates=covariates)

    def _group(self, name: str) -> dict[str, Any]:
        if not hasattr(self.trace, "groups") or name not in self.trace:
            return {}
        return dict(self.trace[name].data_vars)

    def _arguments(self) -> dict[str, Any]:
        # A saved fit holds the draws already, and a trace is never fitted again.
        return {"trace": {}}

    def _saw_only(self, model: Model) -> bool:
        return bool(self._saw(model))

    def _saw(self, model: Model) -> bool | None:
        """Whether the run was on exactly this outcome; None if the trace does not say."""
        seen = self._group("observed_data").get(model.graph.outcome)
        if seen is None:
            return None
        ours, theirs = np.sort(model.graph.observed, axis=None), np.sort(seen.values, axis=None)
        return ours.shape == theirs.shape and bool(
            np.allclose(ours, theirs, atol=0, equal_nan=True)
        )

    def _read(self, model: Model) -> tuple[dict[str, Array], dict[str, Array]]:
        if self.guide is not None:
            return variational.sample_guide(self.guide, self.trace, model), {}
        if hasattr(self.trace, "get_samples"):
            return read_mcmc(self.trace)
        variables = self._group("posterior") or dict(self.trace)
        if isinstance(model.fn, BambiFunction):
            variables = model.fn.sampled(variables)
        samples = {}
        for name, value in variables.items():
            if name in model.graph.sites:
                samples[name] = _by_chain(name, value, model.graph.sites[name].axes)
            elif getattr(value, "dims", ())[:2] == ("chain", "draw"):
                samples[name] = value.values.copy()
        samples |= {name: np.empty(0) for name in variables if name not in samples}
        # SMC's statistics are per stage, and ragged; a result can hold only numbers per draw.
        lead = next((v.shape[:2] for v in samples.values() if v.size), ())
        stats = {
            name: v.values.copy()
            for name, v in self._group("sample_stats").items()
            if v.shape[:2] == lead and v.dtype.kind in "biuf"
        }
        return samples, stats

    def _fit(self, model: Model, run: Run) -> Draws:
        require_valid_data(model)
        samples, stats = self._read(model)
        samples = _fitting(model, samples)
        notes: tuple[Note, ...] = ()
        strangers = [n for n in samples if n not in model.graph.names and not n.endswith("__")]
        if strangers:
            notes += (
                Note(
                    Kind.FOREIGN_VARIABLES,
                    f"The trace has variables that the model does not: {strangers}. They are "
                    "ignored. Check that it is a trace of this model.",
                ),
            )
        if self._saw(model) is False:
            notes += (
                Note(
                    Kind.OTHER_DATA,
                    "The trace was sampled on other data than those passed to fit().",
                ),
            )
        if _has_sell_outs(model.graph):
            text = (
                "NumPyro's samplers read a right-censored count as more than its record, but a "
                "sell-out is at least its record. If they made this trace, it overstates the "
                "outcome. Leave posterior unset, or use NUTS(), which read it rightly."
            )
            notes += (Note(Kind.CENSORED_COUNTS, text),)
        kept = {n: v for n, v in samples.items() if n in model.graph.names and v.size}
        return from_samples(model, kept, stats, notes)


def _has_sell_outs(graph: Graph) -> bool:
    sites = graph.trace.values() if isinstance(graph, NumPyroGraph) else ()
    laws = [core_of(site["fn"]) for site in sites if site["type"] == "sample"]
    return any(isinstance(law, RightCensoredCounts) and np.any(law.censored) for law in laws)


def _by_chain(name: str, value: Any, axes: tuple[Axis, ...]) -> Array:
    """Samples as `(chain, draw, ...)`, with labelled dimensions in the model's order."""
    if isinstance(value, xr.DataArray):
        lead = [dim for dim in SAMPLE_DIMS if dim in value.dims]
        own = [dim for dim in value.dims if dim not in lead]
        if set(own) == {axis.name for axis in axes}:
            own = [axis.name for axis in axes]
        value = value.transpose(*lead, *own)
        for dim, axis in zip(own, axes, strict=False):
            # Where the model has no labels, the trace's were only added to describe its positions.
            if axis.labels is not None:
                order = align(f"The trace's {name}", value.indexes.get(dim), axis)
                value = value.isel({dim: order})
    value = np.array(value)
    return value[None] if value.ndim == len(axes) + 1 else value


def _fitting(model: Model, samples: dict[str, Array]) -> dict[str, Array]:
    """The samples, if they are this model's. A site that is drawn afresh may have any shape."""
    optional = model.latents if model.independent else model.joint.inert
    sites = {
        name: site
        for name, site in model.graph.sites.items()
        if name not in optional and (name in samples or site.fixed is None)
    }
    missing = [name for name in sites if name not in samples]
    if missing:
        raise DataError(
            f"The trace does not fit the model: it lacks {missing}, and holds {list(samples)}. "
            "Pass a trace of this model, or use posterior=NUTS()."
        )
    leads = {samples[name].shape[:2] for name in sites}
    wrong = [n for n, s in sites.items() if samples[n].ndim < 2 or samples[n].shape[2:] != s.shape]
    if wrong or len(leads) > 1 or any(0 in lead for lead in leads):
        found = {name: samples[name].shape for name in wrong or sites}
        wanted = {name: ("chain", "draw", *sites[name].shape) for name in found}
        raise DataError(f"The trace does not fit the model: it has shapes {found}, not {wanted}.")
    if model.independent:
        reached = model.simulator.layout.split(domain.wide_values(model.simulator))
        if negative := [n for n in sites if (reached[n] >= 0).all() and (samples[n] < 0).any()]:
            raise DataError(
                f"The trace does not fit the model: it has negative draws of {negative}, which the "
                "model keeps positive. Pass constrained values."
            )
    unfit = [
        n for n in optional if n in samples and samples[n].shape[2:] != model.graph.sites[n].shape
    ]
    return {name: values for name, values in samples.items() if name not in unfit}
