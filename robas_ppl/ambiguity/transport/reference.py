"""Sinkhorn's reference distribution around each scenario, as a weighted quasi-random sample."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from robas_ppl.ambiguity.mmd.box_search import sobol
from robas_ppl.ambiguity.transport.transport import Transport
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError

# Points in all, and the limits for one scenario. Sobol points are balanced in powers of two.
_POINTS, _LEAST_EACH, _MOST_EACH = 2**15, 32, 4096
# A cloud of this many numbers takes 320 MB.
_MOST_VALUES = 4e7
# The scenarios at which the reference's moment is estimated, besides the middle of the support.
_PROBES = 8
# This many scales from a limit, truncation takes next to nothing from the reference.
_CLEAR_OF_LIMITS = 9
# The narrow copy is between these powers of two of the reference's scale, and the wide one at
# least the last, so that each covers what the reference does not.
_NARROWEST, _LEAST_NARROW, _LEAST_WIDE = -12, -2, 1
# With no more scenarios than this, random shifts do not average out, and midpoints do better.
_FEW_SCENARIOS = 8
# Keeps a quantile finite.
_LEAST_TAIL = 1e-15


@dataclass(frozen=True)
class Cloud:
    """Points `(N, S, D)`, their log weights under the reference, and their transport costs."""

    points: Array
    log_weights: Array
    costs: Array


class Reference:
    """A Gaussian, or a Laplace for an l1 cost, truncated to the support.

    The worst coupling can be much wider or narrower than the reference. So half of the points
    come from a wider and a narrower copy that suit the radius, and all are reweighted.
    """

    def __init__(self, origins: Array, scale: float, transport: Transport) -> None:
        self.origins, self.scale, self.transport = origins, scale, transport
        self.laplace = transport.norm == transport.power == 1
        self.moving = ~transport.categorical & (transport.lower < transport.upper)
        self.each = int(
            np.clip(2 ** round(np.log2(_POINTS / len(origins))), _LEAST_EACH, _MOST_EACH)
        )
        if origins.size * self.each > _MOST_VALUES:
            raise SettingError(
                f"Sinkhorn takes at most {int(_MOST_VALUES / _LEAST_EACH):,} values (scenarios "
                f"times columns), not {origins.size:,}. Lower scenarios."
            )
        self._latest: tuple[tuple[int, int], Cloud] | None = None
        # Equation 9 takes the largest moment over the support; truncation only lowers it.
        probes = origins[np.unique(np.linspace(0, len(origins) - 1, _PROBES).astype(int))]
        probes = np.vstack([probes, self._centre(origins)])
        points, _ = self._draw(probes, [scale], [_MOST_EACH])
        self.moment = float(transport(probes, points).mean(axis=1).max())

    def _centre(self, origins: Array) -> Array:
        lower, upper = self.transport.lower, self.transport.upper
        clearance = _CLEAR_OF_LIMITS * self.scale
        inside = np.clip(origins[0], lower + clearance, upper - clearance)
        finite = np.isfinite(lower) & np.isfinite(upper) & self.moving
        middle = (np.where(finite, lower, 0) + np.where(finite, upper, 0)) / 2
        return np.where(finite, middle, np.where(self.moving, inside, origins[0]))

    def cloud(self, radius: float | None) -> Cloud:
        """The sample for this radius. It changes only when the radius calls for other widths."""
        ratio = (radius or self.moment) / self.moment
        # Transport grows as `scale ** power`, so the radius suits a scale `2 ** octave` times ours.
        octave = np.log2(ratio) / self.transport.power
        narrow = int(np.clip(np.floor(octave) - 1, _NARROWEST, _LEAST_NARROW))
        widths = narrow, int(max(np.ceil(octave), _LEAST_WIDE))
        if self._latest is None or self._latest[0] != widths:
            scales = [self.scale, *(self.scale * 2.0**width for width in widths)]
            counts = [self.each // 2, self.each // 4, self.each // 4]
            points, log_weights = self._draw(self.origins, scales, counts)
            self._latest = widths, Cloud(points, log_weights, self.transport(self.origins, points))
        return self._latest[1]

    def _draw(self, origins: Array, scales: list[float], counts: list[int]) -> tuple[Array, Array]:
        """`counts[i]` points at `scales[i]` around each origin, with their log weights.

        Together they sample the mixture `sum_i counts[i] * q_i` of truncated densities. So a
        point's importance weight for the reference, `q_0`, is `q_0` over that sum.
        """
        centres, columns = origins[:, None, self.moving], int(self.moving.sum())
        down = self.transport.lower[self.moving] - centres
        up = self.transport.upper[self.moving] - centres
        # Each scenario shifts the Sobol points differently, so that their errors average out.
        shift = np.random.default_rng(0).random((len(origins), 1, columns))
        moves, masses = [], []
        for scale, count in zip(scales, counts, strict=True):
            low, high = self._cdf(down / scale), self._cdf(up / scale)
            unit = (sobol(max(columns, 1), count)[:, :columns] + shift) % 1
            if columns == 1:
                within = shift if len(origins) > _FEW_SCENARIOS else 0.5
                unit = (np.arange(count)[:, None] + within) / count
            moves.append(scale * self._quantile(low + unit * (high - low)))
            masses.append(np.log(scale * (high - low)).sum(axis=-1))
        move = np.clip(np.concatenate(moves, axis=1), down, up)
        logs = [self._log_shape(move / s) - mass for s, mass in zip(scales, masses, strict=True)]
        log_weights = logs[0] - special.logsumexp(logs, b=np.reshape(counts, (-1, 1, 1)), axis=0)
        points = np.repeat(origins[:, None], move.shape[1], axis=1)
        points[..., self.moving] += move
        points = np.clip(points, self.transport.lower, self.transport.upper)
        return points, log_weights - special.logsumexp(log_weights, axis=1, keepdims=True)

    def _cdf(self, z: Array) -> Array:
        return 0.5 - 0.5 * np.sign(z) * np.expm1(-np.abs(z)) if self.laplace else special.ndtr(z)

    def _quantile(self, p: Array) -> Array:
        p = np.clip(p, _LEAST_TAIL, 1 - _LEAST_TAIL)
        if self.laplace:
            return -np.sign(p - 0.5) * np.log1p(-np.abs(2 * p - 1))
        return special.ndtri(p)

    def _log_shape(self, z: Array) -> Array:
        return -(np.abs(z) if self.laplace else z**2 / 2).sum(axis=-1)
