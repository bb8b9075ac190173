"""The one judge of odd rows: from each row's score, the probability that it is an error.

`mixture` weighs the rows of each column, on each side of the median score. Errors fall on rows at
random, so a suspect gets a second hearing if the covariates explain it:

- The scores are divided by the scale of the noise, where that follows the covariates.
- Rows that share a covariate's value may be a group with a wider spread of its own. That is tested
  against the other rows' distribution, errors included, by a Bayes factor.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri, softmax

from robas_ppl.calibration import noise_scale, shape
from robas_ppl.calibration.mixture import POSITIONS, STEP, WIDEST, Mixture, mixture, positions
from robas_ppl.calibration.noise_scale import Group
from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.verdict import EVEN_ODDS, Verdict

# One right model in a hundred is said not to match its data.
SIGNIFICANT = 0.01
# With fewer rows, the others cannot outvote one.
FEWEST_TO_OUTVOTE = 5


def judge(rows: ScoredRows, tuning: Tuning) -> tuple[Verdict, tuple[Group, ...]]:
    """The verdict, and the groups that have a spread of their own."""
    present, sizes = rows.present, np.abs(rows.furthest)
    probability, groups = np.zeros(len(present)), tuple[Group, ...]()
    if present.sum() >= FEWEST_TO_OUTVOTE:
        probability[present], groups = _weigh(
            rows.scores[:, present], rows.medians[present], rows.covariates[present], tuning
        )
    # Too many errors on one side are a second kind of real row, such as weekends. The rows that the
    # model could have made are the first to be let off.
    far, most = beyond_the_model(rows.furthest, rows.columns), tuning.most_errors * present.sum()
    for side in (rows.furthest > 0, rows.furthest <= 0):
        for let_off in (side & ~far, side):
            if (probability[side] > EVEN_ODDS).sum() > most:
                probability[let_off] = 0.0
    # A row that fits the model better than most is no error, however unlike them it is.
    fitting = is_explained(rows, tuning) | (sizes < np.median(sizes[present]))
    return Verdict(rows.furthest, probability).acquitted(fitting), groups


def is_explained(rows: ScoredRows, tuning: Tuning) -> bool:
    """Whether the scores are as a standard normal's, as a whole and at their extremes."""
    by_column = np.moveaxis(rows.scores[:, rows.present], 2, 0)
    if max(map(shape.anderson_darling, by_column)) > tuning.explained:
        return False
    return not beyond_the_model(rows.furthest, rows.columns).any()


def beyond_the_model(scores: Array, columns: int, expected: float = SIGNIFICANT) -> Array:
    """The rows so far out that a right model would make this many such, on average."""
    return np.abs(scores) > -ndtri(min(expected / (len(scores) * columns), 1) / 2)


def _weigh(
    scores: Array, medians: Array, covariates: Array, tuning: Tuning
) -> tuple[Array, tuple[Group, ...]]:
    model, centred = mixture(tuning, scores.shape[2]), scores - np.median(scores, axis=(0, 1))
    probability = _error_probability(model, *_placed(centred))
    suspects = probability > EVEN_ODDS
    if not suspects.any() or suspects.all():
        return probability, ()
    features = noise_scale.features(medians, covariates, ())
    scale = noise_scale.fit(features[~suspects], centred[:, ~suspects], tuning)
    sides, at = _placed(centred / scale.at(features)[:, None])
    shifts, groups = np.zeros(at.shape[1:], int), []
    for group, log_odds in _shared_values(covariates, suspects):
        members = group.members(covariates)
        shift = _own_spread(model, sides, at, members, log_odds, tuning.group_deviation)
        if shift.any():
            shifts[members] = np.maximum(shifts[members], shift)
            groups.append(group)
    return _error_probability(model, sides, at - shifts), tuple(groups)


def _placed(centred: Array) -> tuple[Array, Array]:
    """Each score's side, of which every column has two, and its position on the grid."""
    return 2 * np.arange(centred.shape[2]) + (centred > 0), positions(np.abs(centred))


def _counts(sides: Array, at: Array) -> Array:
    """The rows at each position, `(side, position)`. A row's copies share its count."""
    cells = 2 * sides.shape[2] * POSITIONS
    return np.bincount((sides * POSITIONS + at).ravel(), None, cells).reshape(-1, POSITIONS) / len(
        at
    )


def _error_probability(model: Mixture, sides: Array, at: Array) -> Array:
    """Of each row, in the column that speaks most against it."""
    return model.errors_at(_counts(sides, at))[sides, at].mean(axis=0).max(axis=1)


def _shared_values(covariates: Array, suspects: Array) -> Iterator[tuple[Group, float]]:
    """The groups that hold a suspect, each with the log prior odds that it has its own spread.

    A group is two rows or more, and under half of them. The odds are even that some group has.
    """
    groups = []
    for column, values in enumerate(covariates.T):
        distinct, sizes = np.unique(values, return_counts=True)
        groups.append((column, distinct[(sizes >= 2) & (sizes < len(values) / 2)]))
    total = sum(len(shared) for _, shared in groups)
    for column, shared in groups:
        for value in np.intersect1d(shared, covariates[suspects, column]):
            yield Group(column, float(value)), -np.log(total)


def _own_spread(
    model: Mixture, sides: Array, at: Array, members: Array, log_odds: float, deviation: float
) -> Array:
    """For each column, the steps of the grid by which a group is wider; zero if it is not.

    The log of that factor is half-normal beforehand. Dividing a distance shifts its position, and
    leaves the density of its log as it is.
    """
    shifts = np.arange(int(np.log(WIDEST) / STEP))
    others = model.log_predictive(_counts(sides[:, ~members], at[:, ~members]))
    own = _counts(sides[:, members], at[:, members])
    shifted = others[:, np.maximum(np.arange(POSITIONS) - shifts[:, None], 0)]
    likelihood = (shifted * own[:, None]).sum(axis=2).reshape(-1, 2, len(shifts)).sum(axis=1)
    prior = -((shifts * STEP / deviation) ** 2) / 2
    wider = likelihood + prior - np.logaddexp.reduce(prior)
    evidence = np.logaddexp.reduce(wider, axis=1)
    is_wider = evidence + log_odds - np.log(len(wider)) > likelihood[:, 0]
    return np.where(is_wider, np.rint(softmax(wider, axis=1) @ shifts), 0).astype(int)
