"""What each probabilistic programming language provides: a model at given arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError
from robas_ppl.models.tracing.host import Host

# A user's model, and its arguments by name, which may be anything.
ModelFunction: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = Mapping[str, Any]
# One value for each of some sites.
Values: TypeAlias = Mapping[str, jax.Array | Array]
# The outcome, the log probability of each row, and the latents.
Drawn: TypeAlias = tuple[jax.Array, jax.Array, dict[str, jax.Array]]

PATHWISE, SCORE, DIFFERENCES = "pathwise", "score-function", "finite-difference"
LAGS = (
    "NPLMMD needs rows that are independent given the covariates. Leave posterior unset, or pass "
    "the lags (or the time) as an argument, and name it in covariates=[...]."
)


@dataclass(frozen=True)
class Site:
    """An unobserved variable.

    Attributes
    ----------
    start
        A central value under the prior, in unconstrained space; None if it is discrete.
    bounded
        Whether a transform maps that space to the variable, as for a scale.
    per_row
        Whether it is declared along the outcome's rows.
    fixed
        The value of a `numpyro.param`, which MCMC does not sample.
    possible
        If it is discrete, a value that it can take.
    """

    axes: tuple[Axis, ...]
    start: Array | None
    bounded: bool = False
    per_row: bool = False
    fixed: Array | None = None
    possible: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)


class Graph(ABC):
    """A model called with concrete arguments.

    The methods that take `values`, a mapping from sites to constrained values, can be traced by
    JAX. Sites missing from `values` are per-row latent variables, and are simulated.

    Attributes
    ----------
    names
        Every named variable.
    outcome, observed, axes
        The name, data and dimensions of the observed site. A single number counts as one row.
    present
        For each row, false if the model takes it as missing, or masks it and gives it no factor.
    censored
        Whether simulated outcomes are censored from below, and from above.
    discrete
        Whether the outcome is discrete.
    obstacles
        Reasons why our own simulator cannot take the model.
    likelihood_terms
        Names of factors and potentials, which only MCMC can take into account.
    other_observed
        Names of the observed sites besides the outcome, of which the same holds.
    independent_observed
        Those of them whose rows are not drawn jointly, as a series' are.
    masked
        Whether the outcome has a mask.
    on_host
        Whether simulation runs outside JAX.
    """

    names: set[str]
    outcome: str
    observed: Array
    axes: tuple[Axis, ...]
    present: Array
    censored: tuple[bool, bool]
    discrete: bool
    sites: dict[str, Site]
    obstacles: list[str]
    likelihood_terms: list[str]
    other_observed: list[str]
    independent_observed: list[str]
    masked = False
    on_host = False

    @abstractmethod
    def rebuild(self, arguments: Arguments) -> "Graph":
        """The same model at other arguments."""

    def likeness(self, same: Iterable[str] = ()) -> Hashable | None:
        """Equal for two calls of one function whose variables have the same distributions, and
        that have the `same` values of these arguments.

        It otherwise ignores the number of rows. None if there is no quick way to tell.
        """
        return None

    def shapes_agree(self) -> bool:
        """Whether the outcome's parameters fit its rows. Most models cannot be built otherwise."""
        return True

    def resized(self, rows: int) -> "Graph | None":
        """The model with this many rows, if that is possible without new arguments."""
        return None

    def lengthened(self, arguments: Arguments, rows: int) -> "Graph | None":
        """The model at longer arguments, though it holds the outcome's data as a constant.

        Those data are repeated up to `rows`, as stand-ins. None if the model's size is fixed.
        """
        return None

    def with_data(self, fitted: Arguments, longer: Arguments, rows: int) -> "Graph | None":
        """The model as it was built, with `longer` in the containers that hold these arguments.

        What it derived from them while it was built stays as it is. None if it has no containers.
        """
        return None

    def support(self, values: Values) -> Array | None:
        """The outcome's lower and upper limits, `(2, *shape)`, if the language declares them."""
        return None

    @property
    def failure(self) -> Exception | None:
        """The last error raised by a simulator that runs outside JAX."""
        return None

    def host(self, parameters: list[str]) -> Host:
        """The simulator of a model that is `on_host`, as a function of these sites."""
        raise NotImplementedError

    @abstractmethod
    def constrain(self, unconstrained: Values) -> dict[str, jax.Array]: ...

    @abstractmethod
    def estimators(self, latents: list[str]) -> list[str]:
        """The gradient estimators that may suit the outcome and these latents, best first."""

    @abstractmethod
    def draw(self, values: Values, key: jax.Array, score: bool | None) -> Drawn:
        """The outcome, the log probability per row, and the latents.

        Sites with no pathwise gradient enter the log probability at a fixed value. With
        `score` true every site does, and with None no site does.
        """

    @abstractmethod
    def log_density(self, values: Values, latents: list[str], y: jax.Array) -> jax.Array:
        """The log density per row of `y` and of the latents, whose values are all given.

        For an outcome that is a function of the latents, its value stands in. Raises
        `NotImplementedError` if there is no density.
        """

    @abstractmethod
    def log_prior(self, values: Values) -> dict[str, jax.Array]:
        """The log prior density of each site in `values`, with a term per independent entry."""

    @abstractmethod
    def log_joint(self, values: Mapping[str, Array]) -> dict[str, float]:
        """Each term of the log density at the data. Missing values stand at their centres."""

    @abstractmethod
    def deterministics(self, values: Values) -> dict[str, jax.Array]: ...

    @abstractmethod
    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        """The dimensions of any named variable."""

    @abstractmethod
    def nuts(
        self, draws: int, warmup: int, chains: int, target_accept: float, seed: int, progress: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Samples and sampler statistics, each `(chain, draw, ...)`."""


class UnclearOutcomeError(ModelError):
    """The model ran, but `outcome=` does not say which of its sites holds the rows."""


def choose_outcome(observed: list[str], wanted: str | None, names: Collection[str]) -> str:
    """The observed site whose rows are fitted. `wanted` may be any other of the model's `names`."""
    if wanted not in observed and f"{wanted}_observed" in observed:
        return f"{wanted}_observed"  # both languages' name for the part that is not missing
    if wanted in observed:
        return wanted
    if len(observed) == 1 and (wanted is None or wanted in names):
        return observed[0]
    if not observed:
        raise ModelError(
            "The model has no observed site. Pass the data to fit(), and give it to the outcome "
            "with obs= (NumPyro) or observed= (PyMC). A PyMC function must return its model."
        )
    raise UnclearOutcomeError(
        f"Set outcome= to one of the observed sites {observed}, not {wanted!r}. Any other "
        "variable, such as a forecast, can be named later, in decide(outcome=...)."
    )


def per_row(values: jax.Array | Array) -> Any:
    """Sum over all dimensions but the first."""
    return values.reshape(len(values), -1).sum(axis=1)
