"""PyMC models, simulated by converting each site's own graph to JAX."""

import logging
import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Drawn, Graph, ModelFunction, Site, Values, per_row
from robas_ppl.models.pymc import batches, snapshot, to_jax
from robas_ppl.models.pymc.nodes import INTERPRETED, frozen, on_host
from robas_ppl.models.pymc.to_jax import Function
from robas_ppl.models.tracing.host import Batched, Host
from robas_ppl.models.tracing.samplers import typed

_T = TypeVar("_T")
# Two values of the parameters, as steps from the priors' centre. At neither is a slope zero.
_EXAMPLE_STEPS = 0.2, 0.7


def _evaluate(outputs: list[Variable]) -> list[Array]:
    return pytensor.function([], outputs, mode=INTERPRETED)()


def _censored_sides(rv: Variable) -> tuple[bool, bool]:
    if not isinstance(rv.owner.op, pm.distributions.censored.CensoredRV):
        return False, False

    def is_limit(side: Variable) -> bool:
        inputs = list(graph_inputs([side]))
        return not all(isinstance(v, Constant) and np.isinf(v.data).all() for v in inputs)

    return is_limit(rv.owner.inputs[1]), is_limit(rv.owner.inputs[2])


def _has_rows(rv: Variable) -> bool:
    return getattr(rv.owner.op, "ndim_supp", None) in range(max(rv.ndim, 1))


class _InterruptWatch:
    """PyMC swallows Ctrl-C, and goes on to the next chain. This stops that chain too."""

    def __init__(self, per_chain: int) -> None:
        self.per_chain, self.steps = per_chain, 0

    def __call__(self, trace: object, draw: pm.sampling.parallel.Draw) -> None:
        if (
            draw.draw_idx != self.steps % self.per_chain
            or draw.chain != self.steps // self.per_chain
        ):
            raise KeyboardInterrupt
        self.steps += 1


class PyMCGraph(Graph):
    def __init__(
        self, fn: ModelFunction, model: pm.Model, outcome: str | None, rows: int | None = None
    ) -> None:
        model = snapshot.with_all_rows(snapshot.plain(model))
        self.fn, self.model, self.names = fn, model, set(model.named_vars)
        observed = [rv.name for rv in model.observed_RVs]
        self.outcome = base.choose_outcome(observed, outcome, self.names)
        self.target = model[self.outcome]
        self.discrete = not self.target.dtype.startswith("float")
        self.likelihood_terms = [term.name for term in model.potentials]
        self.other_observed = [name for name in observed if name != self.outcome]
        self.independent_observed = [n for n in self.other_observed if _has_rows(model[n])]
        self.obstacles = []
        if any(rv.name.endswith("_unobserved") for rv in model.free_RVs):
            self.obstacles.append(
                "The data have missing values. Drop those rows, or leave posterior unset."
            )
        self.observed = np.atleast_1d(self.data_of(self.target))
        self.censored = _censored_sides(self.target)
        if rows is not None:
            batch = self.observed.shape[1 : self.observed.ndim - self.target.owner.op.ndim_supp]
            self.target = change_dist_size(self.target, (rows, *batch))
            self.observed = self.observed[np.arange(rows) % len(self.observed)]
        self.axes = self.axes_of(self.outcome, self.observed.shape)
        self.present = np.ones(len(self.observed), bool)
        self._functions: dict[Hashable, Any] = {}
        self.sites = self._sites()

    def data_of(self, rv: Variable) -> Array:
        """The values at which a variable is observed."""
        return np.asarray(_evaluate([pt.as_tensor(self.model.rvs_to_values[rv])])[0])

    def _sites(self) -> dict[str, Site]:
        model, free = self.model, self.model.free_RVs
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            starts = pm.initial_point.make_initial_point_expression(
                free_rvs=free,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=model.rvs_to_initial_values,
                return_transformed=True,
            )
            starts = _evaluate(starts) if free else []
            self.unconstrained = [
                pt.tensor(dtype=model.rvs_to_values[rv].dtype, shape=np.shape(start))
                for rv, start in zip(free, starts, strict=True)
            ]
            values = [model.rvs_to_values[rv] for rv in free]
            self.constrained = frozen(
                model.replace_rvs_by_values(free),
                dict(zip(values, self.unconstrained, strict=True)),
            )
            run = pytensor.function(self.unconstrained, self.constrained, mode=INTERPRETED)
            self.centre = dict(zip([rv.name for rv in free], run(*starts), strict=True))
        self.inputs = {
            rv.name: pt.tensor(dtype=rv.dtype, shape=np.shape(self.centre[rv.name])) for rv in free
        }
        self.starts, sites = starts, {}
        for rv, start in zip(free, starts, strict=True):
            axes = self.axes_of(rv.name, np.shape(self.centre[rv.name]))
            sites[rv.name] = Site(
                axes,
                np.nan_to_num(start, posinf=0, neginf=0) if rv.dtype.startswith("float") else None,
                bounded=model.rvs_to_transforms[rv] is not None,
                per_row=bool(axes and self.axes) and axes[0].name == self.axes[0].name,
                possible=self.centre[rv.name],
            )
        return sites

    def _given(
        self, outputs: list[Variable], keep: tuple[str, ...] = (), observed: bool = False
    ) -> list[Variable]:
        """The graph with each random variable, except those in `keep`, as an input or as data.

        The outcome stays random, unless it is to be `observed` too.
        """
        keep = keep if observed else (*keep, self.outcome)
        model = self.model
        swaps = {rv: self.inputs[rv.name] for rv in model.free_RVs}
        swaps |= {rv: pt.as_tensor(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        swaps = {rv: new for rv, new in swaps.items() if rv.name not in keep}
        return frozen(clone_replace(outputs, swaps, rebuild_strict=False), {})

    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        dims, axes = tuple(self.model.named_vars_to_dims.get(name, ())), []
        for i, size in enumerate(shape):
            dim = dims[i] if i < len(dims) and dims[i] else f"{name}_dim_{i}"
            labels = self.model.coords.get(dim)
            known = labels is not None and len(labels) == size
            axes.append(Axis(dim, size, pd.Index(list(labels)) if known else None))
        return tuple(axes)

    def rebuild(self, arguments: Arguments) -> Graph:
        return PyMCGraph(self.fn, self.fn(**arguments), self.outcome)

    def shapes_agree(self) -> bool:
        """PyMC builds a model whose arrays differ in length, and fails only when it is run."""
        at = {v: np.asarray(self.centre[name], v.dtype) for name, v in self.inputs.items()}
        try:
            with np.errstate(all="ignore"):
                y = self._variable(self.outcome).eval(
                    at, mode=INTERPRETED, on_unused_input="ignore"
                )
        except NotImplementedError:
            return True  # it has a density, and no sampler
        except (AssertionError, IndexError, TypeError, ValueError):
            return False
        return np.shape(y) == self.observed.shape

    def resized(self, rows: int) -> Graph | None:
        return PyMCGraph(self.fn, self.model, self.outcome, rows)

    def lengthened(self, arguments: Arguments, rows: int) -> Graph | None:
        if self.outcome.endswith("_observed"):
            return None  # the mask of its missing values cannot grow
        data = self.observed[np.arange(rows) % len(self.observed)]
        try:
            model = snapshot.observing(self.fn(**arguments), self.outcome, data)
            graph = PyMCGraph(self.fn, model, self.outcome)
        except (AssertionError, IndexError, TypeError, ValueError, pm.exceptions.ShapeError):
            return None
        return graph if graph.shapes_agree() else None

    def with_data(self, fitted: Arguments, longer: Arguments, rows: int) -> Graph | None:
        held = snapshot.data_arguments(self.model)
        if not all(name in held and np.array_equal(held[name], fitted[name]) for name in longer):
            return None
        try:
            model = snapshot.as_function(self.model)(**longer)
            graph = PyMCGraph(self.fn, model, self.outcome, rows)
        except (AssertionError, TypeError, ValueError, pm.exceptions.ShapeError):
            return None  # it also holds one of them as a constant
        return graph if graph.shapes_agree() else None

    def _cached(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._functions:
            self._functions[key] = make()
        return self._functions[key]

    def _arguments(self, values: Values) -> list[jax.Array]:
        return [
            jnp.asarray(values.get(name, self.centre[name])).astype(variable.dtype)
            for name, variable in self.inputs.items()
        ]

    def constrain(self, unconstrained: Values) -> dict[str, jax.Array]:
        inputs = [unconstrained.get(n, s) for n, s in zip(self.sites, self.starts, strict=True)]
        made = self._cached("constrain", lambda: Function(self.unconstrained, self.constrained))
        return {n: v for n, v in zip(self.sites, made(inputs), strict=True) if n in unconstrained}

    def deterministics(self, values: Values) -> dict[str, jax.Array]:
        graphs = self._given(self.model.deterministics) if self.model.deterministics else []
        named = zip(self.model.deterministics, graphs, strict=True)
        kept = {v.name: graph for v, graph in named if not to_jax.generators([graph])}
        if not kept:
            return {}
        made = Function(list(self.inputs.values()), list(kept.values()))(self._arguments(values))
        return {name: jnp.asarray(value) for name, value in zip(kept, made, strict=True)}

    def _variable(self, name: str) -> Variable:
        variable = self.target if name == self.outcome else self.model[name]
        return self._cached(("variable", name), lambda: self._given([variable], (name,))[0])

    def _sampler(self, name: str) -> Function:
        inputs = list(self.inputs.values())
        return self._cached(("draw", name), lambda: Function(inputs, [self._variable(name)]))

    def _log_density(self, name: str, values: Values, value: jax.Array) -> jax.Array:
        def make() -> Function:
            variable = self._variable(name)
            at = pt.tensor(dtype=variable.dtype, shape=value.shape)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    made = Function([at, *self.inputs.values()], [pm.logp(variable, at)])
            except (RuntimeError, ValueError, TypeError) as error:
                raise NotImplementedError(str(error)) from error
            if made.random:
                raise NotImplementedError("Its density is itself simulated.")
            return made

        value = value.astype(self._variable(name).dtype)
        (terms,) = self._cached(("logp", name), make)([value, *self._arguments(values)])
        if jnp.shape(terms)[:1] != value.shape[:1]:
            raise ModelError(f"The rows of {name!r} are drawn jointly. {base.LAGS}")
        return per_row(terms)

    def log_prior(self, values: Values) -> dict[str, jax.Array]:
        def make() -> Function:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                terms = [pm.logp(self._variable(name), self.inputs[name]) for name in values]
            return Function(list(self.inputs.values()), terms)

        terms = self._cached(("prior", *values), make)(self._arguments(values))
        return dict(zip(values, terms, strict=True))

    def log_joint(self, values: Mapping[str, Array]) -> dict[str, float]:
        model, terms = self.model, {term.name: term for term in self.model.potentials}
        for rv in model.basic_RVs:
            with warnings.catch_warnings(), suppress(NotImplementedError, RuntimeError, ValueError):
                warnings.simplefilter("ignore")
                (alone,) = self._given([rv], (rv.name,))
                at = self.inputs[rv.name] if rv.name in self.inputs else model.rvs_to_values[rv]
                terms[rv.name] = pm.logp(alone, at)
        known = {
            variable: np.asarray(values.get(name, self.centre[name]), variable.dtype)
            for name, variable in self.inputs.items()
        }
        found = {}
        for name, term in terms.items():
            (total,) = self._given([term.sum()], observed=True)
            total = rewrite_graph(total, include=("canonicalize", "ShapeOpt"))
            # A simulator's density is itself simulated.
            if not to_jax.generators([total]):
                with suppress(ParameterValueError):
                    found[name] = float(
                        total.eval(known, mode=INTERPRETED, on_unused_input="ignore")
                    )
        return found

    def _resampled(self, values: Values) -> list[str]:
        return [*(name for name in self.sites if name not in values), self.outcome]

    def _smooth(self, name: str) -> bool:
        return not self._sampler(name).discrete and self._variable(name).dtype.startswith("float")

    def estimators(self, latents: list[str]) -> list[str]:
        names = [*latents, self.outcome]
        try:
            for name in names:
                jax.eval_shape(self._sampler(name), self._arguments({}), jax.random.key(0))
        except (NotImplementedError, TypeError):
            self.on_host = True
            return []
        return [base.PATHWISE, base.SCORE] if all(map(self._smooth, names)) else [base.SCORE]

    def draw(self, values: Values, key: jax.Array, score: bool | None) -> Drawn:
        total, names = jnp.zeros(len(self.observed)), self._resampled(values)
        if self.on_host:
            flat = jnp.concatenate([jnp.zeros(1), *(jnp.ravel(values[name]) for name in values)])
            return self.host(list(values))(flat, key), total, {}
        known = {name: jnp.asarray(value) for name, value in values.items()}
        for i, name in enumerate(names):
            sampler = self._sampler(name)
            (value,) = sampler(self._arguments(known), jax.random.fold_in(typed(key), i))
            if score is not None and sampler.random and (score or not self._smooth(name)):
                value = jax.lax.stop_gradient(value)
                total += self._log_density(name, known, value)
            known[name] = value
        return known[self.outcome], total, {name: known[name] for name in names[:-1]}

    def host(self, parameters: list[str]) -> Host:
        return self._cached("host", lambda: self._host(parameters))

    def _host(self, parameters: list[str]) -> Host:
        resampled = [*(name for name in self.sites if name not in parameters), self.outcome]
        (output,), shape = self._given([self.target], tuple(resampled)), self.observed.shape
        inputs = [self.inputs[name] for name in parameters]

        def batched() -> Batched | None:
            run = pytensor.function(self.unconstrained, self.constrained, mode=INTERPRETED)
            examples = []
            for step in _EXAMPLE_STEPS:
                moved = [s + step if s.dtype.kind == "f" else s for s in self.starts]
                values = dict(zip(self.sites, run(*moved), strict=True))
                examples.append(np.concatenate([[0], *(np.ravel(values[n]) for n in parameters)]))
            return batches.batched(inputs, output, shape, np.array(examples))

        return Host(on_host(inputs, output), shape, batched)

    @property
    def failure(self) -> Exception | None:
        return self._functions["host"].error if "host" in self._functions else None

    def log_density(self, values: Values, latents: list[str], y: jax.Array) -> jax.Array:
        if self.on_host and latents:
            raise NotImplementedError("The latent variables are drawn outside JAX.")
        if self.on_host or self._sampler(self.outcome).random:
            total = self._log_density(self.outcome, values, y)
        else:
            total = per_row(self._sampler(self.outcome)(self._arguments(values))[0])
        return total + sum(
            self._log_density(name, values, jnp.asarray(values[name])) for name in latents
        )

    def nuts(
        self, draws: int, warmup: int, chains: int, target_accept: float, seed: int, progress: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        logger = logging.getLogger("pymc")
        level = logger.level
        logger.setLevel(logging.ERROR)
        watch = _InterruptWatch(warmup + draws)
        try:
            # One core, because forking a process in which JAX has run can deadlock.
            trace = pm.sample(
                draws,
                tune=warmup,
                chains=chains,
                cores=1,
                target_accept=target_accept,
                random_seed=seed,
                progressbar=progress,
                compute_convergence_checks=False,
                callback=watch,
                model=self.model,
            )
        except ValueError as error:
            if "Not enough samples" in str(error):
                raise KeyboardInterrupt from None
            raise
        finally:
            logger.setLevel(level)
        if watch.steps < chains * (warmup + draws):
            raise KeyboardInterrupt
        samples, stats = (
            {str(name): v.values for name, v in trace[group].data_vars.items()}
            for group in ("posterior", "sample_stats")
        )
        return samples, stats
