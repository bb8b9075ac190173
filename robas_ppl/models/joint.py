"""A whole model as its own language runs it, whatever the dependence between its rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from robas_ppl.models.graph import Values


@dataclass(frozen=True)
class Target:
    """The variable to simulate.

    Attributes
    ----------
    known_rows
        How many rows of the observed outcome keep their data, the rest being drawn; None for all.
    uncensored
        Draw a censored outcome as it was before the censoring.
    redrawn
        The other observed sites that are drawn afresh. The rest keep their data.
    """

    name: str
    known_rows: int | None = None
    uncensored: bool = False
    redrawn: frozenset[str] = frozenset()


class Joint(ABC):
    """Every method can be traced by JAX.

    Attributes
    ----------
    has_density
        False if the outcome can only be simulated.
    has_row_terms
        Whether the likelihood has a term for each row, given the rows before it.
    inert
        The unobserved sites on which no data depend, such as a forecast. They are drawn afresh.
    """

    has_density: bool
    has_row_terms: bool
    inert: set[str]

    @abstractmethod
    def potential(self, unconstrained: Values, kept: jax.Array) -> jax.Array:
        """Minus the log posterior density, with the terms of the `kept` rows alone.

        Discrete sites are among `unconstrained`, as they are.
        """

    @abstractmethod
    def variables(self, unconstrained: Values) -> dict[str, jax.Array]:
        """Every site in its own space, and every deterministic."""

    @abstractmethod
    def rows(self, values: Values, at: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each row's log density at `at`, and a draw of it, given the data of the rows before.

        Raises `NotImplementedError` if the outcome's distribution has no such form.
        """

    def factors(self, values: Values) -> jax.Array:
        """For each masked row, the term that a factor gives it instead; zero for any other row."""
        return jnp.zeros(())

    @abstractmethod
    def forward(self, fitted: Values, key: jax.Array, target: Target) -> tuple[jax.Array, Values]:
        """The target, and the unobserved sites that it and the outcome depend on.

        A site in `fitted` keeps that value; if it is now longer, it is simulated on from there.
        Any other is drawn from its distribution.
        """
