"""Each combination of an intervention's listed options, and how likely it is to be the best."""

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Parameters, count
from robas_ppl.decision import by_draw
from robas_ppl.decision.inputs.candidates import Candidates
from robas_ppl.decision.inputs.program import InputProgram
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.results.intervention import Option

# The ends of the credible interval of an option's expected cost.
_INTERVAL = 0.05, 0.95
# The options share this many simulated values. They tell two rates of 5% apart to 0.01%.
_VALUES = 4_000_000
# A run of the whole model counts as this many values.
_OF_A_RUN = 32


def options(program: InputProgram, chosen: Array, radius: float) -> list[Option]:
    """Continuous inputs stand at the best values that were found for each option."""
    candidates, goal = program.candidates, program.goal(radius)
    space = candidates.space
    if not space.listed.any():
        return []
    xs = candidates.search.best_of_each(goal)
    xs = [x for x in xs if (x != chosen)[space.listed].any()] + [chosen]
    xs.sort(key=lambda x: tuple(x[space.listed]))
    own = next(at for at, x in enumerate(xs) if x is chosen)
    means = halves_of(candidates, xs, candidates.parameters)[..., 0]
    costs = by_draw.smoothed(means, candidates.parameters)
    # The options share their noise, so their differences are known better than their costs.
    differences = by_draw.smoothed(means - means[..., [own]], candidates.parameters)
    allowed = np.array([goal.allows(x) for x in xs])
    is_best = allowed & (differences == np.where(allowed, differences, np.inf).min(1)[:, None])
    chances = (is_best / np.maximum(is_best.sum(axis=1, keepdims=True), 1)).mean(axis=0)
    lows, highs = np.quantile(costs - costs.mean(axis=0), _INTERVAL, axis=0)
    made = []
    for x, low, high, chance, meets in zip(xs, lows, highs, chances, allowed, strict=True):
        mean, worst = (program.values(x, each)[0] for each in (0.0, radius))
        label = space.label(x)
        made.append(Option(label, mean, mean + low, mean + high, worst, chance, meets, x is chosen))
    return made


def halves_of(
    candidates: Candidates, xs: list[Array], parameters: Parameters, shared_by: int | None = None
) -> Array:
    """Each function's mean by draw, `(2, draw, x, function)`, as exactly as is affordable."""
    plain = candidates.plain
    values = plain.columns.size * (_OF_A_RUN if isinstance(plain, NativePredictor) else 1)
    replicates = _VALUES // ((shared_by or len(xs)) * count(parameters) * values)
    if candidates.fitted.model.graph.on_host or clock.expired() or clock.interruptions():
        replicates = 0
    if replicates <= candidates.replicates and parameters is candidates.parameters:
        return np.stack([candidates.at(x).halves for x in xs], axis=2)
    replicates = max(replicates, candidates.replicates)
    return np.stack([candidates.halves(x, parameters, replicates) for x in xs], axis=2)
