"""The second hand-off: outcomes simulated from the draws, as a plain array."""

from dataclasses import dataclass

from robas_ppl.core.data import Array, frozen


@dataclass(frozen=True)
class Predictive:
    """Finite outcomes, `(draw, replicate, case, column)`.

    A case is a row that needs a decision of its own. A model whose rows are all alike has one.
    """

    outcomes: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "outcomes", frozen(self.outcomes))

    def pooled(self) -> Array:
        """`(case, sample, column)`, with the replicates of one draw together."""
        return self.outcomes.reshape(-1, *self.outcomes.shape[2:]).swapaxes(0, 1)


@dataclass(frozen=True)
class Replicates:
    """Copies of the data, `(chain, draw, ...)`, with the positions of their chains and draws."""

    values: Array
    chains: Array
    draws: Array
