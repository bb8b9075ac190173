"""NumPyro models, simulated by running them under an effect handler."""

import contextlib
import io
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints
from numpyro.primitives import Messenger

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Drawn, Graph, ModelFunction, Site, Values, per_row
from robas_ppl.models.numpyro.censored import Clipped, censoring_limits
from robas_ppl.models.tracing.samplers import typed

Message = dict[str, Any]


class _Visit(Messenger):
    """Shows every site to `visit` after the plates have expanded it, and records it."""

    def __init__(self, visit: Callable[[Message], None]) -> None:
        super().__init__()
        self.visit = visit
        self.trace: dict[str, Message] = {}

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "control_flow":
            raise ModelError(f"The model uses scan or cond over sample sites. {base.LAGS}")
        if msg["type"] == "prng_key":
            raise ModelError("The model calls numpyro.prng_key. Draw noise with numpyro.sample.")
        if msg["type"] == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            raise ModelError(f"The plate {msg['name']!r} subsamples. Remove subsample_size.")
        if msg["type"] in ("sample", "param", "deterministic"):
            self.visit(msg)
            self.trace[msg["name"]] = msg


def run(
    fn: ModelFunction, arguments: Arguments, visit: Callable[[Message], None]
) -> tuple[Any, dict[str, Message]]:
    """Call the model; returns its value and its sites."""
    handler = _Visit(visit)
    with numpyro.validation_enabled(False), handler:
        return fn(**arguments), handler.trace


def _is_free(msg: Message) -> bool:
    return msg["type"] != "deterministic" and msg["value"] is None


def _transform(msg: Message) -> dist.transforms.Transform:
    if msg["type"] == "param":
        return biject_to(msg["kwargs"].get("constraint", constraints.real))
    return biject_to(msg["fn"].support)


def _shape(msg: Message) -> tuple[int, ...]:
    return tuple(msg["fn"].shape(msg["kwargs"].get("sample_shape", ())))


def at_prior_centre(msg: Message) -> None:
    """Set a free site to its prior mean, or else to the centre of its domain. Nothing is drawn."""
    if not _is_free(msg):
        return
    if msg["type"] == "sample" and msg["fn"].is_discrete:
        msg["value"], msg["start"] = np.zeros(_shape(msg), int), None
        return
    transform = _transform(msg)
    if msg["type"] == "param":
        centre = msg["args"][0]
        msg["value"] = np.asarray(centre(jax.random.key(0)) if callable(centre) else centre, float)
        msg["start"] = np.asarray(transform.inv(msg["value"]))
        return
    try:
        start = np.asarray(transform.inv(np.broadcast_to(msg["fn"].mean, _shape(msg)) * 1.0))
    except (NotImplementedError, AttributeError):
        start = np.zeros(transform.inverse_shape(_shape(msg)))
    msg["start"] = np.where(np.isfinite(start), start, 0.0)
    msg["value"] = jnp.asarray(transform(msg["start"]))


def _core(fn: dist.Distribution) -> dist.Distribution:
    while isinstance(fn, dist.ExpandedDistribution | dist.Independent):
        fn = fn.base_dist
    return fn


def _by_row(fn: dist.Distribution, shape: tuple[int, ...]) -> dist.Distribution:
    """`fn` with the given shape, and with the rows as a batch dimension."""
    while fn.event_dim >= len(shape) and isinstance(fn, dist.Independent):
        fn = fn.base_dist
    if fn.event_dim >= len(shape):
        raise ModelError(f"{type(_core(fn)).__name__} draws all rows jointly. {base.LAGS}")
    return fn.expand(shape[: len(shape) - fn.event_dim])


class NumPyroGraph(Graph):
    def __init__(
        self,
        fn: ModelFunction,
        arguments: Arguments,
        trace: dict[str, Message],
        outcome: str | None,
        parent: "NumPyroGraph | None" = None,
    ) -> None:
        self.fn, self.arguments, self.trace = fn, arguments, trace
        self.names = set(trace)
        observed = [name for name, msg in trace.items() if msg.get("is_observed")]
        observed = [name for name in observed if trace[name]["type"] == "sample"]
        self.likelihood_terms = [
            n for n in observed if isinstance(_core(trace[n]["fn"]), dist.Unit)
        ]
        candidates = [name for name in observed if name not in self.likelihood_terms]
        if not candidates:
            # A simulator may end in a deterministic site named after the argument with its data.
            candidates = [n for n, m in trace.items() if m["type"] == "deterministic"]
            candidates = [name for name in candidates if arguments.get(name) is not None]
        self.outcome = base.choose_outcome(candidates, outcome)
        self.other_observed = [n for n in observed if n in candidates and n != self.outcome]
        site = trace[self.outcome]
        self.observed = np.asarray(site["value"] if "fn" in site else arguments[self.outcome])
        self.axes = self.axes_of(self.outcome, self.observed.shape)
        likelihood = site["fn"] if "fn" in site else dist.Delta(site["value"])
        if np.broadcast_shapes(likelihood.shape(), self.observed.shape) != self.observed.shape:
            raise ModelError(
                f"The data of {self.outcome!r} have shape {self.observed.shape}, but its "
                f"distribution has shape {likelihood.shape()}. Make them match."
            )
        self.discrete = bool(likelihood.support is not None and likelihood.support.is_discrete)
        self.obstacles = []
        masked = isinstance(_core(likelihood), dist.MaskedDistribution)
        if masked or site.get("scale") is not None:
            self.obstacles.append(
                "The outcome is masked or scaled. Drop the unwanted rows instead."
            )
        self.limits: tuple[float, float] | None = parent.limits if parent else None
        if parent is None:
            self.limits = censoring_limits(_core(likelihood), self.observed, self.obstacles)
        self.sites = {name: self._site(msg) for name, msg in trace.items() if "start" in msg}

    def _site(self, msg: Message) -> Site:
        axes = self.axes_of(msg["name"], np.shape(msg["value"]))
        if msg["start"] is None:
            bounded = False
        else:
            transform = _transform(msg)
            bounded = not isinstance(
                getattr(transform, "base_transform", transform), dist.transforms.IdentityTransform
            )
        fixed = msg["value"] if msg["type"] == "param" else None
        along_rows = bool(axes and self.axes) and axes[0] == self.axes[0]
        return Site(axes, msg["start"], bounded, along_rows, fixed)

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

    def _run(self, values: Values, other: Callable[[Message], None]) -> dict[str, Message]:
        def visit(msg: Message) -> None:
            if msg["name"] not in values:
                other(msg)
            elif self.sites[msg["name"]].start is None:
                msg["value"] = values[msg["name"]].astype(int)
            else:
                msg["value"] = values[msg["name"]]

        return run(self.fn, self.arguments, visit)[1]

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
                terms[name] = _core(fn).log_prob(trace[name]["value"])
        return terms

    def log_joint(self, values: Mapping[str, Array]) -> dict[str, float]:
        trace, terms = self._run(values, self._placeholder), {}
        for name, msg in trace.items():
            if msg["type"] == "sample":
                with contextlib.suppress(NotImplementedError):
                    scale = 1.0 if msg["scale"] is None else msg["scale"]
                    terms[name] = float(jnp.sum(scale * msg["fn"].log_prob(msg["value"])))
        return terms

    def _placeholder(self, msg: Message) -> None:
        if _is_free(msg):
            msg["value"] = jnp.asarray(self.trace[msg["name"]]["value"])

    def constrain(self, unconstrained: Values) -> dict[str, jax.Array]:
        def visit(msg: Message) -> None:
            if msg["name"] in unconstrained:
                msg["value"] = _transform(msg)(unconstrained[msg["name"]])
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
            return _by_row(msg["fn"], _shape(msg))
        if "fn" not in msg:
            return _by_row(dist.Delta(msg["value"]), self.observed.shape)
        fn = msg["fn"] if self.limits is None else Clipped(_core(msg["fn"]).base_dist, *self.limits)
        return _by_row(fn, self.observed.shape)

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
        return isinstance(_core(fn), dist.Delta)

    def draw(self, values: Values, key: jax.Array, score: bool | None) -> Drawn:
        drawn: dict[str, jax.Array] = {}
        terms = [jnp.zeros(len(self.observed))]

        def visit(msg: Message) -> None:
            if msg["name"] != self.outcome and not _is_free(msg):
                return
            fn = self._distribution(msg)
            value = fn.sample(jax.random.fold_in(typed(key), len(drawn)) if drawn else typed(key))
            if score is not None and not self._exact(fn) and (score or not fn.has_rsample):
                value = jax.lax.stop_gradient(value)
                terms.append(per_row(fn.log_prob(value)))
            msg["value"] = drawn[msg["name"]] = value

        self._run(values, visit)
        return drawn.pop(self.outcome), sum(terms[1:], terms[0]), drawn

    def log_density(self, values: Values, latents: list[str], y: jax.Array) -> jax.Array:
        trace = self._run(values, lambda msg: None)
        fn = self._distribution(trace[self.outcome])
        if self._exact(fn):
            total = per_row(fn.mean)
        else:
            total = per_row(fn.log_prob(y.astype(int) if self.discrete else y))
            if fn.support is not None and not constraints.is_dependent(fn.support):
                total = jnp.where(per_row(~jnp.asarray(fn.support(y))) > 0, -jnp.inf, total)
        for name in latents:
            total += per_row(self._distribution(trace[name]).log_prob(trace[name]["value"]))
        return total

    def nuts(
        self, draws: int, warmup: int, chains: int, target_accept: float, seed: int, progress: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        from numpyro import infer

        kernel = infer.NUTS(
            self.fn, target_accept_prob=target_accept, init_strategy=infer.init_to_median
        )
        fields = ["diverging", "energy", "num_steps", "accept_prob", "potential_energy"]
        discrete = [name for name, site in self.sites.items() if site.start is None]
        if discrete:
            unbounded = [n for n in discrete if not self.trace[n]["fn"].has_enumerate_support]
            if unbounded:
                raise ModelError(
                    f"NumPyro cannot sample {unbounded}: they are discrete, with no finite list of "
                    "values. Bound them, as with a Categorical, or make them continuous."
                )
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
        return read_mcmc(mcmc)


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
