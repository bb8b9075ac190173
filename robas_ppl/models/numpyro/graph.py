"""NumPyro models, simulated by running them under an effect handler."""

import contextlib
import io
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Drawn, Graph, ModelFunction, Site, Values, per_row
from robas_ppl.models.numpyro import positions
from robas_ppl.models.numpyro.censored import Clipped, SellOuts, censoring_limits
from robas_ppl.models.numpyro.densities import quicker
from robas_ppl.models.numpyro.sites import (
    OWN_NOISE,
    AllRows,
    Message,
    Trace,
    at_prior_centre,
    by_row,
    core_of,
    factor_terms,
    is_free,
    is_masked,
    run,
    shape_of,
    transform_of,
)
from robas_ppl.models.tracing.samplers import typed


class NumPyroGraph(Graph):
    def __init__(
        self,
        fn: ModelFunction,
        arguments: Arguments,
        trace: Trace,
        outcome: str | None,
        parent: "NumPyroGraph | None" = None,
    ) -> None:
        self.fn, self.arguments, self.trace = fn, arguments, trace
        self.names = set(trace) - {OWN_NOISE}
        observed = [name for name, msg in trace.items() if msg.get("is_observed")]
        observed = [name for name in observed if trace[name]["type"] == "sample"]
        self.likelihood_terms = [
            n for n in observed if isinstance(core_of(trace[n]["fn"]), dist.Unit)
        ]
        candidates = [name for name in observed if name not in self.likelihood_terms]
        if not candidates:
            # A simulator may end in a deterministic site named after the argument with its data.
            candidates = [n for n, m in trace.items() if m["type"] == "deterministic"]
            candidates = [name for name in candidates if arguments.get(name) is not None]
        self.outcome = base.choose_outcome(candidates, outcome, self.names)
        self.other_observed = [n for n in observed if n in candidates and n != self.outcome]
        self.independent_observed = [n for n in self.other_observed if _has_rows(trace[n])]
        site = trace[self.outcome]
        data = np.asarray(site["value"] if "fn" in site else arguments[self.outcome])
        likelihood = site["fn"] if "fn" in site else dist.Delta(site["value"])
        if np.broadcast_shapes(likelihood.shape(), data.shape) != data.shape:
            raise ModelError(
                f"The data of {self.outcome!r} have shape {data.shape}, but its "
                f"distribution has shape {likelihood.shape()}. Make them match."
            )
        self.observed = np.atleast_1d(data)
        self.axes = self.axes_of(self.outcome, self.observed.shape)
        self.discrete = bool(likelihood.support is not None and likelihood.support.is_discrete)
        self.obstacles = self._obstacles(site, likelihood)
        self.present = np.ones(len(self.observed), bool)
        self.masked = is_masked(likelihood)
        self.row_factors: list[str] = []
        if self.masked and np.ndim(terms := likelihood.log_prob(data)):
            self.present = per_row(np.asarray(terms) != 0) > 0
            self.row_factors = [n for n in self.likelihood_terms if self._fills_mask(trace[n])]
        for name in self.row_factors:
            self.present = self.present | (np.asarray(factor_terms(trace[name])) != 0)
        self.limits: tuple[float, float] | None = parent.limits if parent else None
        if parent is None:
            self.limits = censoring_limits(core_of(likelihood), self.observed, self.obstacles)
        lower, upper = self.limits or (-np.inf, np.inf)
        self.censored = bool(lower > -np.inf), bool(upper < np.inf)
        self.sites = {name: self._site(msg) for name, msg in trace.items() if "start" in msg}

    def _fills_mask(self, factor: Message) -> bool:
        """Whether it has terms for masked rows alone, as the survival of censored rows has."""
        terms = np.asarray(factor_terms(factor))
        return terms.shape == self.present.shape and not terms[self.present].any()

    def _obstacles(self, site: Message, likelihood: dist.Distribution) -> list[str]:
        found = []
        if is_masked(likelihood) or site.get("scale") is not None:
            found.append(
                "The outcome is masked or scaled. Drop the unwanted rows, or leave posterior unset."
            )
        if any("scan" in msg for msg in self.trace.values()):
            found.append(f"The model uses scan or cond over sample sites. {base.LAGS}")
        if OWN_NOISE in self.trace:
            found.append("The model calls numpyro.prng_key. Draw noise with numpyro.sample.")
        return found

    def _site(self, msg: Message) -> Site:
        axes = self.axes_of(msg["name"], np.shape(msg["value"]))
        if msg["start"] is None:
            bounded = False
        else:
            transform = transform_of(msg)
            bounded = not isinstance(
                getattr(transform, "base_transform", transform), dist.transforms.IdentityTransform
            )
        fixed = msg["value"] if msg["type"] == "param" else None
        along_rows = bool(axes and self.axes) and axes[0] == self.axes[0]
        return Site(axes, msg["start"], bounded, along_rows, fixed, np.asarray(msg["value"]))

    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        msg, names = self.trace.get(name, {}), [f"{name}_dim_{i}" for i in range(len(shape))]
        batch = len(shape) - (msg["fn"].event_dim if msg.get("type") == "sample" else 0)
        for frame in msg.get("cond_indep_stack", ()):
            if batch + frame.dim >= 0 and shape[batch + frame.dim] == frame.size:
                names[batch + frame.dim] = frame.name
        return tuple(map(Axis, names, shape))

    def rebuild(self, arguments: Arguments) -> Graph:
        trace = run(self.fn, arguments, at_prior_centre)[1]
        return NumPyroGraph(self.fn, arguments, trace, self.outcome, self)

    def _run(self, values: Values, other: Callable[[Message], None]) -> Trace:
        def visit(msg: Message) -> None:
            if msg["name"] not in values:
                other(msg)
            elif self.sites[msg["name"]].start is None:
                msg["value"] = values[msg["name"]].astype(int)
            else:
                msg["value"] = values[msg["name"]]

        scanned = {n: self.trace[n]["value"] for n in self.sites if "scan" in self.trace[n]}
        return run(self.fn, self.arguments, visit, {**scanned, **values})[1]

    def likeness(self, same: Iterable[str] = ()) -> Hashable | None:
        """Every distribution's family and numbers, at values at which no coefficient is zero."""
        if any(site.start is None for site in self.sites.values()):
            return None
        noise, starts = np.random.default_rng(0), {}

        def visit(msg: Message) -> None:
            if (site := self.sites.get(msg["name"])) is not None and site.start is not None:
                starts[msg["name"]] = site.start + noise.uniform(0.3, 0.7, site.start.shape)
                msg["value"] = transform_of(msg)(starts[msg["name"]])

        trace = run(self.fn, self.arguments, visit)[1]
        fns = {name: core_of(msg["fn"]) for name, msg in trace.items() if msg["type"] == "sample"}
        if self.outcome not in fns or self.limits is not None:
            return None
        leaves, tree = jax.tree.flatten((starts, fns), is_leaf=_is_users_own)
        if any(map(_is_users_own, leaves)):
            return None
        numbers = tuple((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)
        return tree, numbers, pickle.dumps([np.asarray(self.arguments[name]) for name in same])

    def require_traceable(self) -> None:
        """Raise what a sampler would, if the model cannot take these kinds of array under JAX."""

        def evaluate(values: Values) -> list[jax.Array]:
            trace = self._run(values, lambda msg: None)
            return [m["fn"].log_prob(m["value"]) for m in trace.values() if m.get("is_observed")]

        jax.eval_shape(evaluate, {name: self.trace[name]["value"] for name in self.sites})

    def log_prior(self, values: Values) -> dict[str, jax.Array]:
        trace = self._run(values, self._placeholder)
        terms = {}
        for name in values:
            if trace[name]["type"] == "sample":
                fn = trace[name]["fn"]
                terms[name] = core_of(fn).log_prob(trace[name]["value"])
        return terms

    def log_joint(self, values: Mapping[str, Array]) -> dict[str, float]:
        trace, terms = self._run(values, self._placeholder), {}
        for name, msg in trace.items():
            if msg["type"] == "sample":
                with contextlib.suppress(NotImplementedError), numpyro.validation_enabled(False):
                    scale = 1.0 if msg["scale"] is None else msg["scale"]
                    terms[name] = float(jnp.sum(scale * msg["fn"].log_prob(msg["value"])))
        return terms

    def _placeholder(self, msg: Message) -> None:
        if is_free(msg):
            msg["value"] = jnp.asarray(self.trace[msg["name"]]["value"])

    def constrain(self, unconstrained: Values) -> dict[str, jax.Array]:
        def visit(msg: Message) -> None:
            if msg["name"] in unconstrained:
                msg["value"] = transform_of(msg)(unconstrained[msg["name"]])
            self._placeholder(msg)

        trace = self._run({}, visit)
        return {name: trace[name]["value"] for name in unconstrained}

    def deterministics(self, values: Values) -> dict[str, jax.Array]:
        trace = self._run(values, self._placeholder)
        return {
            n: jnp.asarray(m["value"]) for n, m in trace.items() if m["type"] == "deterministic"
        }

    def _distribution(self, msg: Message) -> dist.Distribution:
        if msg["name"] != self.outcome:
            return by_row(msg["fn"], shape_of(msg))
        if "fn" not in msg:
            return by_row(dist.Delta(msg["value"]), self.observed.shape)
        fn = (
            msg["fn"]
            if self.limits is None
            else Clipped(core_of(msg["fn"]).base_dist, *self.limits)
        )
        return by_row(fn, self.observed.shape)

    def support(self, values: Values) -> Array | None:
        if self.limits is not None:
            return None
        support = self._distribution(self._run(values, self._placeholder)[self.outcome]).support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        match support:
            case constraints.interval() | constraints.integer_interval():
                limits = support.lower_bound, support.upper_bound
            case constraints.greater_than() | constraints.integer_greater_than():
                limits = support.lower_bound, np.inf
            case constraints.less_than():
                limits = -np.inf, support.upper_bound
            case constraints.real:
                limits = -np.inf, np.inf
            case _:
                return None
        return np.array([np.broadcast_to(side, self.observed.shape) for side in limits], float)

    def estimators(self, latents: list[str]) -> list[str]:
        fns = [self._distribution(self.trace[name]) for name in (*latents, self.outcome)]
        if all(fn.has_rsample for fn in fns):
            return [base.PATHWISE] if self._exact(fns[-1]) else [base.PATHWISE, base.SCORE]
        return [base.SCORE]

    @staticmethod
    def _exact(fn: dist.Distribution) -> bool:
        return isinstance(core_of(fn), dist.Delta)

    def draw(self, values: Values, key: jax.Array, score: bool | None) -> Drawn:
        drawn: dict[str, jax.Array] = {}
        terms = [jnp.zeros(len(self.observed))]

        def visit(msg: Message) -> None:
            if msg["name"] != self.outcome and not is_free(msg):
                return
            fn = self._distribution(msg)
            value = fn.sample(jax.random.fold_in(typed(key), len(drawn)) if drawn else typed(key))
            if score is not None and not self._exact(fn) and (score or not fn.has_rsample):
                value = jax.lax.stop_gradient(value)
                terms.append(per_row(quicker(fn).log_prob(value)))
            msg["value"] = drawn[msg["name"]] = value

        self._run(values, visit)
        return drawn.pop(self.outcome), sum(terms[1:], terms[0]), drawn

    def log_density(self, values: Values, latents: list[str], y: jax.Array) -> jax.Array:
        trace = self._run(values, lambda msg: None)
        fn = self._distribution(trace[self.outcome])
        if self._exact(fn):
            total = per_row(fn.mean)
        else:
            total = per_row(quicker(fn).log_prob(y.astype(int) if self.discrete else y))
            if fn.support is not None and not constraints.is_dependent(fn.support):
                total = jnp.where(per_row(~jnp.asarray(fn.support(y))) > 0, -jnp.inf, total)
        for name in latents:
            total += per_row(self._distribution(trace[name]).log_prob(trace[name]["value"]))
        return total

    def nuts(
        self, draws: int, warmup: int, chains: int, target_accept: float, seed: int, progress: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        from numpyro import infer

        fields = ["diverging", "energy", "num_steps", "accept_prob", "potential_energy"]
        discrete = [name for name, site in self.sites.items() if site.start is None]
        if unbounded := [n for n in discrete if not self.trace[n]["fn"].has_enumerate_support]:
            raise ModelError(
                f"NumPyro cannot sample {unbounded}: they are discrete, with no finite list of "
                "values. Bound them, as with a Categorical, or make them continuous."
            )
        kernel = infer.NUTS(
            positions.by_position(SellOuts(AllRows(self.fn)), self.trace, discrete),
            target_accept_prob=target_accept,
            init_strategy=infer.init_to_median,
        )
        if discrete:
            kernel = infer.DiscreteHMCGibbs(kernel, modified=True)
            fields = [f"hmc_state.{name}" for name in fields]
        mcmc = infer.MCMC(
            kernel,
            num_warmup=warmup,
            num_samples=draws,
            num_chains=chains,
            chain_method="sequential" if discrete else "vectorized",
        )
        # Without its bar NumPyro runs one compiled loop, which Ctrl-C cannot stop. Its constructor
        # turns the bar off wherever the variable CI is set.
        mcmc.progress_bar = True
        with contextlib.redirect_stderr(sys.stderr if progress else io.StringIO()):
            mcmc.run(jax.random.key(seed), extra_fields=tuple(fields), **self.arguments)
        samples, stats = read_mcmc(mcmc)
        return {n: v for n, v in samples.items() if not n.endswith(positions.SUFFIX)}, stats


def _has_rows(msg: Message) -> bool:
    return "scan" not in msg and core_of(msg["fn"]).event_dim < max(np.ndim(msg["value"]), 1)


def _is_users_own(node: object) -> bool:
    """A user's own family or transform may hold numbers that are not among its leaves."""
    is_part = isinstance(node, dist.Distribution | dist.transforms.Transform)
    return is_part and not type(node).__module__.startswith("numpyro.")


def read_mcmc(mcmc: numpyro.infer.MCMC) -> tuple[dict[str, Array], dict[str, Array]]:
    """The samples and statistics of a finished run, under ArviZ's names."""
    names = {"num_steps": "n_steps", "accept_prob": "acceptance_rate", "potential_energy": "lp"}
    stats = {}
    for field, values in mcmc.get_extra_fields(group_by_chain=True).items():
        name = field.removeprefix("hmc_state.")
        stats[names.get(name, name)] = (
            -np.array(values) if name == "potential_energy" else np.array(values)
        )
    samples = mcmc.get_samples(group_by_chain=True)
    return {name: np.asarray(v) for name, v in samples.items()}, stats
