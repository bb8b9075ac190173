"""The groups of a result that describe the data and the posterior."""

from collections.abc import Mapping

import xarray as xr

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.predictive import Replicates
from robas_ppl.results.schema import Groups, Variable, dataset


def data_groups(observed: Mapping[str, Variable], constants: Mapping[str, Variable]) -> Groups:
    """`observed_data`, and `constant_data` where there are covariates."""
    groups = {"observed_data": dataset(observed)}
    if constants:
        groups["constant_data"] = dataset(constants)
    return groups


def _sampled(values: Array, axes: tuple[Axis, ...]) -> Variable:
    return (Axis("chain", values.shape[0]), Axis("draw", values.shape[1]), *axes), values


def draws_groups(draws: Draws, method: Method) -> Groups:
    """`posterior`, and `sample_stats` where the method has any."""
    samples = {name: _sampled(v, draws.axes[name]) for name, v in draws.samples.items()}
    groups = {
        "posterior": dataset(
            samples,
            posterior=method.description,
            method=method.name,
            discounts_outliers=int(method.discounts_outliers),
            **draws.attributes,
        )
    }
    if draws.stats:
        stats = {
            name: _sampled(v, tuple(Axis(f"{name}_dim_{i}", n) for i, n in enumerate(v.shape[2:])))
            for name, v in draws.stats.items()
        }
        groups["sample_stats"] = dataset(stats, **draws.attributes)
    return groups


def densities_group(terms: Mapping[str, Array], axes: Mapping[str, tuple[Axis, ...]]) -> xr.Dataset:
    """`log_likelihood` or `log_prior`. A term takes its variable's first dimensions."""

    def own_axes(name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        first = axes[name][: len(shape)]
        if tuple(axis.size for axis in first) == shape:
            return first
        return tuple(Axis(f"{name}_term_{i}", size) for i, size in enumerate(shape))

    return dataset({name: _sampled(v, own_axes(name, v.shape[2:])) for name, v in terms.items()})


def predictive_group(outcome: str, axes: tuple[Axis, ...], replicates: Replicates) -> xr.Dataset:
    """`posterior_predictive`, under the labels of the draws that it was made from."""
    group = dataset({outcome: _sampled(replicates.values, axes)})
    return group.assign_coords(chain=replicates.chains, draw=replicates.draws)


def predictions(
    name: str, axes: tuple[Axis, ...], replicates: Replicates, rows: int
) -> xr.DataArray:
    """For `fit.predict`. The attribute `rows` tells `rp.solve` how much data is behind it."""
    (variable,) = predictive_group(name, axes, replicates).data_vars.values()
    return variable.assign_attrs(rows=rows)
