"""What a posterior method is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.scenarios import Source
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.simulator import Simulator


@dataclass(frozen=True)
class Draws:
    """Posterior draws.

    Attributes
    ----------
    values
        The usable draws as flat vectors, `(draws, simulator.layout.size)`.
    samples, stats
        For the result, each `(chain, draw, ...)`.
    free_play
        Two parameter vectors that the data cannot tell apart, if there are any.
    prior_rows
        The weight of a Dirichlet-process prior, in rows.
    """

    simulator: Simulator
    values: Array
    samples: dict[str, Array]
    stats: dict[str, Array]
    notes: tuple[str, ...] = ()
    attributes: dict[str, str] = field(default_factory=dict)
    kernel: Kernel | None = None
    free_play: Array | None = None
    prior_rows: float = 0.0


class Posterior(ABC):
    """The base of all posterior methods."""

    def _source(self, conditional: bool) -> Source:
        return Source(f"{type(self).__name__}()", has_draws=True, conditional=conditional)

    @abstractmethod
    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> Draws | None:
        """The draws, or None if the data themselves are the scenarios."""
