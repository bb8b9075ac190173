"""Checks that a model's rows are independent, and alike given the covariates.

They compare each row's distribution between two calls of the model. With a density that is
exact: the same value must have the same log density. Without one it is statistical.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np

from robas_ppl.core import calls
from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models import graph as base
from robas_ppl.models.simulation.block import KEY, Block
from robas_ppl.models.tracing.staging import map_rows, random_keys, stage

Rows: TypeAlias = Array | slice | list[int]

# Without a density: simulations of each row, and the standard errors that count as a difference.
# At six, a model of a million rows is wrongly refused once in five hundred fits.
_REPLICATES, _SIGMAS = 400, 6.0
# Under a budget each such sample takes this share of it, but no fewer simulations than this.
_SHARE_OF_A_BUDGET, _FEWEST_REPLICATES = 0.05, 100
# Datasets of rare events can agree by chance, but hardly this many.
_COMPARED = 10


@dataclass(frozen=True)
class Signature:
    """Numbers that characterise each row's distribution, `(rows, k)`, and their error."""

    values: Array
    error: float = 0.0

    def __getitem__(self, rows: Rows) -> "Signature":
        return Signature(self.values[rows], self.error)

    def matches(self, other: "Signature") -> bool:
        tolerance = 1e-9 + _SIGMAS * np.hypot(self.error, other.error)
        return bool(np.allclose(self.values, other.values, 1e-9, tolerance, equal_nan=True))


class Probe:
    """A few generic parameter values, and for each an outcome and latents drawn from the model.

    Rows may differ only in a limit, of censoring or truncation, that those outcomes do not reach.
    Any limit that matters lies within the `data`, so their lowest and highest rows are tried too.

    A wide prior may centre the noise so high that no other parameter shows beside it. So the rows
    are also compared at one more value, which is `moderate`.
    """

    def __init__(self, block: Block, values: Array, moderate: Array, data: Array) -> None:
        self.block, rng = block, np.random.default_rng(0)
        self._extremes = data[[data.sum(axis=1).argmin(), data.sum(axis=1).argmax()]]
        y = block.simulate(values, random_keys(rng, len(values)))
        usable = np.isfinite(y).all(axis=(1, 2))
        if not usable.any():
            cause = f" It raised {block.graph.failure!r}." if block.graph.failure else ""
            raise ModelError(
                f"The model simulates NaN or infinite values for {block.graph.outcome!r} at every "
                f"starting point tried.{cause} Give each parameter a prior on its valid domain, "
                "such as a positive one for a scale, and centre the priors on plausible values."
            )
        self.values, self.y = values[usable][:3], y[usable][:3]
        self._moderate, self._count = moderate, _REPLICATES
        if block.graph.on_host:
            self._count = max(calls.share(_SHARE_OF_A_BUDGET, _REPLICATES), _FEWEST_REPLICATES)

    @cached_property
    def _other_outcomes(self) -> Array:
        """The data's two extremes, and then one drawn at the moderate value."""
        drawn = self.block.simulate(self._moderate[None], KEY[None])[0, 0]
        return np.vstack([self._extremes, drawn])

    @cached_property
    def latents(self) -> dict[str, Array]:
        block = self.block
        if not block.latents:
            return {}
        draw = stage(
            lambda v: block.graph.draw(block.layout.split(v), jnp.asarray(KEY), None)[2],
            self.values[0],
        )
        return {name: v.astype(float) for name, v in map_rows(draw, 1, self.values).items()}

    def pinned(self, rows: int) -> tuple[Array, dict[str, Array]]:
        """For each parameter value, one outcome and its latents, repeated in this many rows."""
        latents = {name: np.repeat(v[:, :1], rows, axis=1) for name, v in self.latents.items()}
        return np.repeat(self.y[:, :1], rows, axis=1), latents

    def signature(self, block: Block) -> Signature:
        if block.density is None:
            below = self._replicates(block) <= self._median
            return Signature(below.mean(axis=0), 0.5 / np.sqrt(len(below)))
        y, latents = self.pinned(block.rows)
        others = np.repeat(self._other_outcomes[:, None], block.rows, axis=1)
        picks = np.r_[np.arange(len(y)), np.zeros(len(others), int)]
        latents = {name: drawn[picks] for name, drawn in latents.items()}
        values = np.vstack([self.values[picks[:-1]], self._moderate])
        return Signature(block.log_density(values, np.vstack([y, others]), latents).T)

    def _replicates(self, block: Block) -> Array:
        """A simulator that gives the same outcomes from the same noise need not be run again."""
        if block is self.block or (block.graph.on_host and self._is_a_copy(block)):
            return self._own_replicates
        return self._simulated(block)

    @cached_property
    def _own_replicates(self) -> Array:
        """In a batch, a shock that all the rows share would seem a constant."""
        return self._simulated(self.block, alone=True)

    def _simulated(self, block: Block, *, alone: bool = False) -> Array:
        count = int(np.clip(4e6 // np.prod(block.shape), 20, self._count))
        keys = random_keys(np.random.default_rng(1), count)
        return block.simulate(np.repeat(self.values[:1], count, axis=0), keys, alone=alone)

    def _is_a_copy(self, block: Block) -> bool:
        keys = random_keys(np.random.default_rng(1), _COMPARED)
        made = block.simulate(np.repeat(self.values[:1], _COMPARED, axis=0), keys)
        return np.array_equal(made, self._own_replicates[:_COMPARED])

    def tells_apart(self, block: Block) -> bool:
        """Whether the same noise gives other outcomes there, and the same ones here."""
        return not self._is_a_copy(block) and self._is_a_copy(self.block)

    @cached_property
    def _median(self) -> Array:
        return np.median(self._replicates(self.block), axis=(0, 1))

    def require_independent(self) -> None:
        """Changing one row's outcome or latents must leave the other rows' densities alone."""
        block, row = self.block, (self.block.rows - 1) // 2
        if block.density is None:
            dependent = self._autocorrelated()
        else:
            y, latents = self.pinned(block.rows)
            before = Signature(block.log_density(self.values, y, latents).T)
            for changed, drawn in (
                (y, self.y),
                *zip(latents.values(), self.latents.values(), strict=True),
            ):
                distance = np.abs(drawn - drawn[:, :1]).reshape(*drawn.shape[:2], -1).sum(axis=-1)
                changed[:, row] = drawn[np.arange(len(drawn)), distance.argmax(axis=1)]
            after, others = (
                block.log_density(self.values, y, latents).T,
                np.arange(block.rows) != row,
            )
            dependent = not before[others].matches(Signature(after)[others])
        if dependent:
            raise ModelError(
                f"The rows of {block.graph.outcome!r} depend on each other. {base.LAGS}"
            )

    def _autocorrelated(self) -> bool:
        replicates = self._replicates(self.block)
        signs = np.sign(replicates - np.median(replicates, axis=0))
        signs -= signs.mean(axis=0)
        products = (signs[:, 1:] * signs[:, :-1]).mean(axis=(1, 2))
        return bool(
            abs(products.mean()) > _SIGMAS * products.std() / np.sqrt(len(products)) + 1e-12
        )
