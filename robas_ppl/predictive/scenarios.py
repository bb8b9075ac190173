"""From draws to scenarios, for each case that needs a decision."""

import numpy as np
from scipy.special import logsumexp

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.scenarios import Needs, ScenarioArrays, Scenarios, uniform
from robas_ppl.core.streams import Stream
from robas_ppl.core.thinning import thinned, weighted
from robas_ppl.predictive.base import Predictor

# The pool is this many times the scenarios. Thinning it removes most of their noise. A run of the
# whole model costs more than a row from our simulator, and so does thinning several columns.
_SURPLUS, _SURPLUS_OF_COLUMNS, _SURPLUS_OF_RUNS = 16, 8, 4
# The surplus shrinks to keep the pool to this many values, though for one column not below this.
_POOL_VALUES, _LEAST_SURPLUS = 500_000, 4
# The pool grows to hold this many of a rare event, whose share is then known to 2%. It grows by at
# most this factor, and to at most this many values.
_EVENTS, _MOST_GROWTH, _MOST_VALUES = 2500, 8, 4_000_000
# Draws and replicates of `Scenarios.by_draw`: enough for a 90% quantile over the draws.
_BY_DRAW, _CHEAP_BY_DRAW = (64, 128), (200, 256)
# Where each simulation may have a draw of its own, more draws cost nothing.
_SPREAD_BY_DRAW = 256, 48
# No array of simulations has more values than the scenarios may have. They take 160 MB, of which
# a correction makes several copies.
_MOST_SIMULATED = 20_000_000
# The log ratio takes as many draws as this many evaluations of the density allow, within limits.
_DENSITIES, _FEWEST_DENSITY_DRAWS, _MOST_DENSITY_DRAWS = 4e6, 200, 4000


def make_scenarios(
    predictor: Predictor, draws: Draws, size: int, needs: Needs, seed: int
) -> ScenarioArrays:
    """About `size` scenarios for each case, which carry what the set `needs`."""
    draw_groups = log_ratios = by_draw = pool = weights = None
    if Needs.DRAW_GROUPS in needs:
        points, draw_groups = _grouped(predictor, draws, size, seed)
    else:
        pool = _pool(predictor, draws, size, seed)
        if len(pool) == 1 and pool.shape[2] > 1 and not predictor.discrete:
            chosen, weights = weighted(pool[0], size)
            points = chosen[None]
        else:
            points = thinned(pool, size)
    if Needs.LOG_RATIO in needs:
        log_ratios = _log_ratios(predictor, draws, points)
    if Needs.BY_DRAW in needs:
        most, replicates = (
            _BY_DRAW if predictor.most_draws or predictor.is_slow else _SPREAD_BY_DRAW
        )
        if predictor.cheap and not predictor.is_slow:
            most, replicates = _CHEAP_BY_DRAW
        most, replicates = _bounded(most, replicates, predictor.cases.size * predictor.columns.size)
        rng = Stream.BY_DRAW.generator(seed)
        made = predictor.simulate(draws.spaced(most), replicates, rng, common_noise=True)
        by_draw = np.moveaxis(made.outcomes, 2, 0)
    shared = Scenarios(
        points[0],
        uniform(points.shape[1]) if weights is None else weights,
        predictor.columns,
        predictor.discrete,
        draws.kernel,
        draw_groups=draw_groups,
        limits=predictor.limits() if Needs.LIMITS in needs else None,
    )
    return ScenarioArrays(shared, points, log_ratios, by_draw, pool)


def _bounded(draws: int, replicates: int, width: int) -> tuple[int, int]:
    """Fewer of both, if their outcomes of this many values would not fit in memory."""
    share = min(1.0, np.sqrt(_MOST_SIMULATED / (draws * replicates * width)))
    return max(2, int(share * draws)), max(2, int(share * replicates))


def _pool(predictor: Predictor, draws: Draws, size: int, seed: int) -> Array:
    """Simulations to choose `size` scenarios from, `(case, sample, column)`, draw by draw."""
    wanted, rng = _surplus(predictor, size) * size, Stream.SCENARIOS.generator(seed)
    parameters = draws.spaced(predictor.most_draws or (size if predictor.cheap else wanted))
    replicates = ceil_div(wanted, count(parameters))
    pool = predictor.simulate(parameters, replicates, rng).pooled()
    if predictor.discrete and (growth := _growth_for_rare_events(pool)) > 1:
        return predictor.simulate(parameters, growth * replicates, rng).pooled()
    return pool


def _growth_for_rare_events(pool: Array) -> int:
    """An event is any outcome but a column's median, which is the usual one if others are rare."""
    events = (pool != np.quantile(pool, 0.5, axis=1, keepdims=True, method="nearest")).sum(axis=1)
    rare = events[(events > 0) & (events < pool.shape[1] / 4)]
    if not len(rare):
        return 1
    growth = 2 ** np.ceil(np.log2(_EVENTS / rare.min()))
    return int(min(growth, _MOST_GROWTH, _MOST_VALUES // pool.size))


def _grouped(predictor: Predictor, draws: Draws, size: int, seed: int) -> tuple[Array, Array]:
    """About `√size` outcomes under each of `√size` draws, and the draw of each."""
    parameters = draws.spaced(max(1, round(size**0.5)))
    each, rng = size // count(parameters), Stream.SCENARIOS.generator(seed)
    outcomes = predictor.simulate(parameters, _surplus(predictor, size) * each, rng).outcomes
    points = thinned(outcomes.transpose(2, 0, 1, 3), each)
    points = points.reshape(predictor.cases.size, -1, predictor.columns.size)
    return points, np.repeat(np.arange(count(parameters)), each)


def _surplus(predictor: Predictor, size: int) -> int:
    columns = predictor.columns.size
    most = _SURPLUS if columns == 1 else _SURPLUS_OF_COLUMNS
    if predictor.is_slow or not (predictor.cheap or predictor.most_draws):
        most = _SURPLUS_OF_RUNS
    values = predictor.cases.size * columns * size
    least = np.clip(_MOST_SIMULATED // values, 1, _LEAST_SURPLUS) if columns == 1 else 1
    return int(np.clip(_POOL_VALUES // values, least, most))


def _log_ratios(predictor: Predictor, draws: Draws, points: Array) -> Array:
    """`E log p - log E p` over the draws, at `points` `(case, N, column)`."""
    affordable = _DENSITIES // points[..., 0].size
    most = int(np.clip(affordable, _FEWEST_DENSITY_DRAWS, _MOST_DENSITY_DRAWS))
    logs = predictor.log_density(draws.spaced(most), points)
    ratios = logs.mean(axis=0) - logsumexp(logs, axis=0, b=1 / len(logs))
    return np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf)
