"""What each probabilistic programming language provides: a model at given arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError

PATHWISE, SCORE, DIFFERENCES = "pathwise", "score-function", "finite-difference"
LAGS = (
    "Time series and other dependent rows are not supported. Compute the lags (or the time) "
    "outside the model, pass them as an argument, and name it in covariates=[...]."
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
    """

    axes: tuple[Axis, ...]
    start: Array | None
    bounded: bool = False
    per_row: bool = False
    fixed: Array | None = None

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
        The name, data and dimensions of the observed site.
    whole
        Whether the outcome is discrete.
    obstacles
        Reasons why the outcome cannot be simulated at all.
    likelihood_terms
        Names of factors and potentials, which only MCMC can take into account.
    other_observed
        Names of the observed sites besides the outcome, of which the same holds.
    on_host
        Whether simulation runs outside JAX.
    """

    names: set[str]
    outcome: str
    observed: Array
    axes: tuple[Axis, ...]
    whole: bool
    sites: dict[str, Site]
    obstacles: list[str]
    likelihood_terms: list[str]
    other_observed: list[str]
    on_host = False

    @abstractmethod
    def rebuild(self, arguments: Mapping[str, Any]) -> "Graph":
        """The same model at other arguments."""

    def resized(self, rows: int) -> "Graph | None":
        """The model with this many rows, if that is possible without new arguments."""
        return None

    @property
    def failure(self) -> Exception | None:
        """The last error raised by a simulator that runs outside JAX."""
        return None

    @abstractmethod
    def constrain(self, unconstrained: Mapping[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def estimators(self, latents: list[str]) -> list[str]:
        """The gradient estimators that may suit the outcome and these latents, best first."""

    @abstractmethod
    def draw(self, values: Mapping[str, Any], key: Any, score: bool | None) -> tuple[Any, Any, Any]:
        """The outcome, the log probability per row, and the latents.

        Sites with no pathwise gradient enter the log probability at a fixed value. With
        `score` true every site does, and with None no site does.
        """

    @abstractmethod
    def log_density(self, values: Mapping[str, Any], latents: list[str], y: Any) -> Any:
        """The log density per row of `y` and of the latents, whose values are all given.

        For an outcome that is a function of the latents, its value stands in. Raises
        `NotImplementedError` if there is no density.
        """

    @abstractmethod
    def log_prior(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The log prior density of each site in `values`, with a term per independent entry."""

    @abstractmethod
    def deterministics(self, values: Mapping[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        """The dimensions of any named variable."""

    @abstractmethod
    def nuts(
        self, draws: int, warmup: int, chains: int, target_accept: float, seed: int, progress: bool
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Samples and sampler statistics, each `(chain, draw, ...)`."""


def choose_outcome(observed: list[str], wanted: str | None) -> str:
    """The observed site that the decision is about."""
    if wanted in observed or (wanted is None and len(observed) == 1):
        return wanted or observed[0]
    if not observed:
        raise ModelError(
            "The model has no observed site. Pass the data to fit(), and give it to the outcome "
            "with obs= (NumPyro) or observed= (PyMC). A PyMC function must return its model."
        )
    raise ModelError(f"Set outcome= to one of the observed sites {observed}, not {wanted!r}.")


def per_row(values: Any) -> Any:
    """Sum over all dimensions but the first."""
    return values.reshape(len(values), -1).sum(axis=1)
