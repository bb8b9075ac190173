"""Run a NumPyro model under an effect handler, and read its sites."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.primitives import Messenger

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, ModelFunction, Values
from robas_ppl.models.numpyro.censored import SellOuts
from robas_ppl.models.tracing.watched import is_watched

Message: TypeAlias = dict[str, Any]
Trace: TypeAlias = dict[str, Message]
# The entry in a trace which says that the model takes keys for noise of its own.
OWN_NOISE = "numpyro.prng_key"


class AllRows(Messenger):
    """Makes a plate that subsamples take all its rows."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            # NumPyro wants a JAX array, and a model may index a NumPy one with it while traced.
            with jax.ensure_compile_time_eval():
                msg["args"], msg["value"] = (msg["args"][0], None), jnp.arange(msg["args"][0])


class _Visit(AllRows):
    """Shows every site to `visit` after the plates have expanded it, and records it.

    The sites of a `scan` or `cond` are shown only once it has run, stacked, with its number under
    `"scan"`. So they take their values from `inside`, or else are drawn with `key`.
    """

    def __init__(self, visit: Callable[[Message], None], inside: Values, key: jax.Array | None):
        super().__init__()
        self.visit, self.inside, self.key, self.keys_taken = visit, inside, key, 0
        self.trace: Trace = {}

    def _next_key(self) -> jax.Array:
        self.keys_taken += 1
        return jax.random.fold_in(
            jax.random.key(0) if self.key is None else self.key, self.keys_taken
        )

    def process_message(self, msg: Message) -> None:
        super().process_message(msg)
        if msg["type"] == "control_flow":
            numpyro.handlers.seed(rng_seed=self._next_key()).process_message(msg)
            values = {name: jnp.asarray(value) for name, value in self.inside.items()}
            numpyro.handlers.substitute(data=values).process_message(msg)
        elif msg["type"] == "prng_key" and msg["value"] is None:
            msg["value"] = self._next_key()
            self.trace[OWN_NOISE] = msg
        elif msg["type"] in ("sample", "param", "deterministic"):
            if msg.get("_control_flow_done"):
                msg["scan"] = self.keys_taken
                if msg["type"] == "sample":
                    _stack_parts(core_of(msg["fn"]))
            if isinstance(msg["value"], tuple) and msg["type"] == "sample":
                msg["value"] = np.asarray(msg["value"])  # an argument of ints is kept as a shape
            self.visit(msg)
            self.trace[msg["name"]] = msg


def _stack_parts(fn: dist.Distribution) -> None:
    """Give a scan's length to the distributions inside `fn`, such as a Student's chi-squared.

    NumPyro gives it only to `fn`, and only if that has parameters of its own. A part that is left
    with the shape of one step cannot be sampled, or draws the same noise for every step.
    """
    for name, part in list(vars(fn).items()) if fn.arg_constraints else ():
        if isinstance(part, dist.Distribution):
            setattr(fn, name, stacked := promote_batch_shape(part))
            _stack_parts(core_of(stacked))


def run(
    fn: ModelFunction,
    arguments: Arguments,
    visit: Callable[[Message], None],
    inside: Values | None = None,
    key: jax.Array | None = None,
) -> tuple[Any, Trace]:
    """Call the model; returns its value and its sites."""
    handler = _Visit(visit, inside or {}, key)
    arguments = {n: jax.device_put(v) if is_watched(v) else v for n, v in arguments.items()}
    with numpyro.validation_enabled(False), handler, SellOuts():
        return fn(**arguments), handler.trace


def is_free(msg: Message) -> bool:
    return msg["type"] != "deterministic" and msg["value"] is None


def transform_of(msg: Message) -> dist.transforms.Transform:
    if msg["type"] == "param":
        return biject_to(msg["kwargs"].get("constraint", constraints.real))
    return biject_to(msg["fn"].support)


def shape_of(msg: Message) -> tuple[int, ...]:
    return tuple(msg["fn"].shape(msg["kwargs"].get("sample_shape", ())))


def _first_value(msg: Message) -> Array:
    """A value that a discrete site can take."""
    value = np.zeros(shape_of(msg), int)
    return (
        value
        if np.all(msg["fn"].support(value))
        else np.asarray(msg["fn"].support.feasible_like(value))
    )


def at_prior_centre(msg: Message) -> None:
    """Set a free site to its prior mean, or else to the centre of its domain."""
    if "scan" in msg and msg["type"] == "sample" and not msg["is_observed"]:
        # The scan has run already, on a draw from the prior.
        start = None if msg["fn"].is_discrete else transform_of(msg).inv(msg["value"])
        msg["start"] = None if start is None else np.nan_to_num(start, posinf=0, neginf=0)
    if not is_free(msg):
        return
    if msg["type"] == "sample" and msg["fn"].is_discrete:
        msg["value"], msg["start"] = _first_value(msg), None
        return
    transform = transform_of(msg)
    if msg["type"] == "param":
        centre = msg["args"][0]
        msg["value"] = np.asarray(centre(jax.random.key(0)) if callable(centre) else centre, float)
        msg["start"] = np.asarray(transform.inv(msg["value"]))
        return
    try:
        start = np.asarray(transform.inv(np.broadcast_to(msg["fn"].mean, shape_of(msg)) * 1.0))
    except (NotImplementedError, AttributeError):
        start = np.zeros(transform.inverse_shape(shape_of(msg)))
    msg["start"] = np.where(np.isfinite(start), start, 0.0)
    msg["value"] = jnp.asarray(transform(msg["start"]))


def core_of(fn: dist.Distribution) -> dist.Distribution:
    """The family itself, without any expansion, mask or change of event."""
    while isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    return fn


def by_row(fn: dist.Distribution, shape: tuple[int, ...]) -> dist.Distribution:
    """`fn` with the given shape, and with the rows as a batch dimension."""
    while fn.event_dim >= len(shape) and isinstance(fn, dist.Independent):
        fn = fn.base_dist
    if fn.event_dim >= len(shape):
        raise ModelError(f"{type(core_of(fn)).__name__} draws all rows jointly. {base.LAGS}")
    return fn.expand(shape[: len(shape) - fn.event_dim])


def is_masked(fn: dist.Distribution) -> bool:
    """Whether some of its terms may be left out of the density."""
    while isinstance(fn, dist.ExpandedDistribution | dist.Independent):
        fn = fn.base_dist
    return isinstance(fn, dist.MaskedDistribution)


def factor_terms(msg: Message) -> jax.Array:
    """What a `numpyro.factor` adds to the log density, under any mask."""
    return msg["fn"].log_prob(msg["value"])
