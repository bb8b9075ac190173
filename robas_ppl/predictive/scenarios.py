"""From draws to scenarios, for each case that needs a decision."""

import numpy as np
from scipy.special import logsumexp

from robas_ppl.core.data import Array, ceil_div, evenly
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.scenarios import Needs, Scenarios, uniform
from robas_ppl.predictive.base import Predictor, Stream

# One column is simulated this many times over and thinned by rank, which removes most of the noise.
_SURPLUS, _CHEAP_SURPLUS = 4, 16
# Draws and replicates of `Scenarios.by_draw`: enough for a 90% quantile over the draws.
_BY_DRAW, _CHEAP_BY_DRAW = (64, 128), (200, 256)
# Where each simulation may have a draw of its own, more draws cost nothing.
_SPREAD_BY_DRAW = 256, 48
# The log ratio takes as many draws as this many evaluations of the density allow, within limits.
_DENSITIES, _FEWEST_DENSITY_DRAWS, _MOST_DENSITY_DRAWS = 4e6, 200, 4000


def make_scenarios(
    predictor: Predictor, draws: Draws, size: int, needs: Needs, seed: int
) -> list[Scenarios]:
    """About `size` scenarios for each case, which carry what the set `needs`."""
    draw_groups = log_ratios = by_draw = None
    if Needs.DRAW_GROUPS in needs:
        points, draw_groups = _grouped(predictor, draws, size, seed)
    else:
        points = mixed(predictor, draws, size, seed)
    if Needs.LOG_RATIO in needs:
        log_ratios = _log_ratios(predictor, draws, points)
    if Needs.BY_DRAW in needs:
        most, replicates = _BY_DRAW if predictor.most_draws else _SPREAD_BY_DRAW
        if predictor.cheap:
            most, replicates = _CHEAP_BY_DRAW
        rng = Stream.BY_DRAW.generator(seed)
        by_draw = predictor.simulate(draws.spaced(most), replicates, rng, common_noise=True)
    limits = predictor.limits() if Needs.LIMITS in needs else None
    return [
        Scenarios(
            rows,
            uniform(len(rows)),
            predictor.columns,
            predictor.discrete,
            draws.kernel,
            draw_groups=draw_groups,
            log_ratio=None if log_ratios is None else log_ratios[case],
            limits=limits,
            by_draw=None if by_draw is None else by_draw.outcomes[:, :, case],
        )
        for case, rows in enumerate(points)
    ]


def mixed(predictor: Predictor, draws: Draws, size: int, seed: int) -> Array:
    """`size` outcomes of the posterior predictive for each case, `(case, size, column)`."""
    parameters = draws.spaced(
        predictor.most_draws or (size if predictor.cheap else _surplus(predictor) * size)
    )
    replicates = ceil_div(_surplus(predictor) * size, count(parameters))
    predictive = predictor.simulate(parameters, replicates, Stream.SCENARIOS.generator(seed))
    return _thinned(predictive.pooled(), size)


def _grouped(predictor: Predictor, draws: Draws, size: int, seed: int) -> tuple[Array, Array]:
    """About `√size` outcomes under each of `√size` draws, and the draw of each."""
    parameters = draws.spaced(max(1, round(size**0.5)))
    each, rng = size // count(parameters), Stream.SCENARIOS.generator(seed)
    outcomes = predictor.simulate(parameters, _surplus(predictor) * each, rng).outcomes
    points = _thinned(outcomes.transpose(2, 0, 1, 3), each)
    points = points.reshape(predictor.cases.size, -1, predictor.columns.size)
    return points, np.repeat(np.arange(count(parameters)), each)


def _surplus(predictor: Predictor) -> int:
    if predictor.columns.size > 1:
        return 1
    return _CHEAP_SURPLUS if predictor.cheap else _SURPLUS


def _thinned(pool: Array, size: int) -> Array:
    """`size` of the samples `(..., sample, column)`; of one column, evenly spaced quantiles."""
    if pool.shape[-1] == 1:
        pool = np.sort(pool, axis=-2)
    return pool[..., evenly(pool.shape[-2], size), :]


def _log_ratios(predictor: Predictor, draws: Draws, points: Array) -> Array:
    """`E log p - log E p` over the draws, at `points` `(case, N, column)`."""
    affordable = _DENSITIES // points[..., 0].size
    most = int(np.clip(affordable, _FEWEST_DENSITY_DRAWS, _MOST_DENSITY_DRAWS))
    logs = predictor.log_density(draws.spaced(most), points)
    ratios = logs.mean(axis=0) - logsumexp(logs, axis=0, b=1 / len(logs))
    return np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf)
