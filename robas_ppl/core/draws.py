"""The first hand-off: a posterior's draws, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from robas_ppl.core.data import Array, Axis, evenly, frozen
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.notes import Note
from robas_ppl.core.verdict import Verdict

# Values of a model's variables by name, each `(draw, ...)`.
Parameters: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Method:
    """A posterior method: its name, that with its settings, and whether it resists outliers."""

    name: str
    description: str
    discounts_outliers: bool


@dataclass(frozen=True)
class Draws:
    """Posterior draws, and what the method has to say about them.

    Attributes
    ----------
    samples
        The model's variables in their own, constrained, space; each `(chain, draw, ...)`.
    axes
        The dimensions of each variable after those two.
    usable
        `(chain, draw)`: false where a draw failed, and holds NaN.
    stats
        The method's statistics, each `(chain, draw, ...)`.
    attributes
        Facts about the method, for the result.
    kernel
        The kernel that the draws were fitted with, if any.
    indistinguishable
        Two draws that the data cannot tell apart, if there are any.
    prior_rows
        The weight of a Dirichlet-process prior, in rows.
    verdict
        On the rows, if the method judged them. The draws were fitted without its errors.
    repaired
        The outcome with predictions in place of those rows, if later rows depend on them.
    untrimmed
        A few draws for the case that the rows judged to be errors are real, if there are such rows.
    """

    samples: Mapping[str, Array]
    axes: Mapping[str, tuple[Axis, ...]]
    usable: Array
    stats: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    kernel: Kernel | None = None
    indistinguishable: Parameters | None = None
    prior_rows: float = 0.0
    verdict: Verdict | None = None
    repaired: Array | None = None
    untrimmed: "Draws | None" = None

    def __post_init__(self) -> None:
        for name in ("samples", "stats"):
            arrays = {key: frozen(values) for key, values in getattr(self, name).items()}
            object.__setattr__(self, name, arrays)

    def __len__(self) -> int:
        return int(self.usable.sum())

    def at(self, chains: Array, draws: Array) -> Parameters:
        """The draws at these pairs of positions."""
        return {name: values[chains, draws] for name, values in self.samples.items()}

    def spaced(self, most: int) -> Parameters:
        """At most this many usable draws, evenly spaced."""
        chains, draws = np.nonzero(self.usable)
        picks = evenly(len(chains), min(most, len(chains)))
        return self.at(chains[picks], draws[picks])


def count(parameters: Parameters) -> int:
    """The number of draws."""
    return len(next(iter(parameters.values())))


def select(parameters: Parameters, positions: Array | slice) -> Parameters:
    """Some of the draws."""
    return {name: values[positions] for name, values in parameters.items()}
