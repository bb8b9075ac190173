"""The prior in unconstrained space, and the Student t distributions that a round draws from."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg
from scipy.special import softmax

from robas_ppl.core.data import Array
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import map_rows, stage
from robas_ppl.posteriors.weighting import effective_size, moments

# Tails this heavy cover the exponential one of a half-normal's logarithm.
_DEGREES = 7
# A proposal is the prior times the likelihood to this power. Where the data decide, it is then
# twice as wide as the posterior, and where they say nothing, no wider than the prior.
_POWER = 0.25
# The prior's scale is first sought among these, and then matched in so many rounds of points.
_SCALES, _PRIOR_ROUNDS, _PRIOR_POINTS = 2.0 ** np.arange(-24, 25), 3, 2048
# In one round the centre moves by at most this many deviations: beyond them, it is extrapolated.
_LONGEST_STEP = 3.0
# A proposal is near enough to the next if the centre is within this many deviations, and no
# variance changes by more than this factor. The last round's will do at twice those distances.
_NEAR, _ALIKE, LAST_SLACK = 0.7, 2.5, 2.0
_CHUNK = 256


@dataclass(frozen=True)
class Proposal:
    """Its scale matrix is `root @ root.T`."""

    centre: Array
    root: Array

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.centre)))
        noise /= np.sqrt(rng.chisquare(_DEGREES, (count, 1)) / _DEGREES)
        return self.centre + noise @ self.root.T

    def whitened(self, points: Array) -> Array:
        return np.linalg.solve(self.root, (points - self.centre).T).T

    def log_density(self, points: Array) -> Array:
        """But for a constant."""
        squares = (self.whitened(points) ** 2).sum(axis=1)
        return -(_DEGREES + len(self.centre)) / 2 * np.log1p(squares / _DEGREES)

    def is_near(self, other: "Proposal", slack: float = 1.0) -> bool:
        ratios = np.linalg.svd(np.linalg.solve(self.root, other.root), compute_uv=False) ** 2
        step = np.abs(self.whitened(other.centre[None])).max()
        return bool(max(step / _NEAR, np.abs(np.log(ratios)).max() / np.log(_ALIKE)) < slack)


class Prior:
    """`proposal` has its mean and covariance."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        log_prior, constrain = simulator.log_prior, simulator.constrain
        assert log_prior is not None
        # A simplex or a Cholesky factor has more entries than free ones. Its density is in those
        # that are not fixed by the ones before them.
        slopes = map_rows(stage(jax.jacfwd(constrain), simulator.start), 1, simulator.generic[:1])
        slopes = slopes[0] / np.maximum(np.linalg.norm(slopes[0], axis=1), 1e-300)[:, None]
        ranks = [np.linalg.matrix_rank(slopes[: at + 1]) for at in range(len(slopes))]
        free = np.flatnonzero(np.diff(ranks, prepend=0))

        def parts(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
            terms = log_prior(constrain(theta)).values()
            return jnp.sum(jnp.array([t.sum() for t in terms])), jax.jacfwd(constrain)(theta)[free]

        self._parts = stage(parts, simulator.start)
        self.proposal = Proposal(simulator.start, np.diag(self._scales(simulator.start)))
        for _ in range(_PRIOR_ROUNDS):
            points = self.proposal.sample(_PRIOR_POINTS, rng)
            self.proposal = _matched(points, self.log_weights(points, self.proposal))

    def log_density(self, points: Array) -> Array:
        log_prior, slopes = map_rows(self._parts, _CHUNK, points)
        with np.errstate(all="ignore"):
            total = log_prior + np.linalg.slogdet(slopes)[1]
        return np.where(np.isfinite(total), total, -np.inf)

    def log_weights(self, points: Array, proposal: Proposal) -> Array:
        return self.log_density(points) - proposal.log_density(points)

    def _scales(self, start: Array) -> Array:
        """For each entry, the longest step either way that costs a Gaussian's half a unit."""
        steps = _SCALES[:, None, None] * np.eye(len(start))
        points = (start + np.array([steps, -steps])).reshape(-1, len(start))
        drops = self.log_density(start[None]) - self.log_density(points)
        is_short = drops.reshape(2, len(_SCALES), -1).mean(axis=0) <= 0.5
        return _SCALES[np.maximum(is_short.sum(axis=0) - 1, 0)]

    def following(self, last: Proposal, points: Array) -> Proposal:
        """The next round's, from points that are the posterior's if `last` were the prior.

        In units in which the prior is a standard normal, a posterior variance `v` is a precision
        of `1 / v - 1` from the likelihood.
        """
        found, prior = _matched(points, self.log_weights(points, last)), self.proposal.root
        axes, deviations, _ = linalg.svd(np.linalg.solve(prior, found.root))
        variances = deviations**2
        widened = np.maximum(variances, 1 / (1 + _POWER * np.maximum(1 / variances - 1, 0)))
        widened = np.minimum(widened, variances / _POWER)
        step = np.linalg.norm(last.whitened(found.centre[None]))
        centre = last.centre + (found.centre - last.centre) / max(step / _LONGEST_STEP, 1)
        return Proposal(centre, prior @ axes * np.sqrt(widened))


def _matched(points: Array, log_weights: Array) -> Proposal:
    """Weights too uneven to give a covariance are tempered, until a quarter of the points count."""
    possible = np.isfinite(log_weights)
    points, log_weights = points[possible], log_weights[possible]
    while effective_size(log_weights) < len(points) / 4:
        log_weights = 0.8 * log_weights
    return Proposal(*moments(points, softmax(log_weights)))
