"""Whether the rows call for a robust fit: a likelihood-ratio test of the model as it stands.

The alternative is Huber's: a share of the rows are errors, which fall anywhere around the data.
Both likelihoods are taken at the better draws of a robust fit, where errors cannot hide each other.
"""

import numpy as np

from robas_ppl.core.data import Array, evenly
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import rows

# A log ratio that Kass and Raftery (1995), "Bayes factors", call strong evidence. One Gaussian row
# among twenty reaches it at about five deviations.
_STRONG = 3.0
# A quantile over the draws stands for the maximum, which a draw that collapsed on a row could take.
_DRAWS, _BETTER = 100, 0.95
# The shares that are tried, from one row up to this. Beyond it, few rows fit a narrow cluster
# and a flat remainder better than their true model.
_SHARES, _LARGEST_SHARE = 5, 0.25
# Errors fall within this many ranges of the data. A single range is fitted to the extreme rows, and
# would take one clean Gaussian sample in five for contaminated. Two take under one in fifty.
_RANGES = 2


def is_contaminated(simulator: Simulator, values: Array, rng: np.random.Generator) -> bool:
    """`values` are the robust fit's draws, `(draw, parameter)`."""
    model, block = simulator.model, simulator.full
    values = values[evenly(len(values), min(len(values), _DRAWS))]
    y = np.broadcast_to(model.y[simulator.rows], (len(values), *block.shape))
    terms = block.log_density(values, y)[:, : len(model)]
    terms = np.nan_to_num(terms, nan=-np.inf, neginf=-np.inf)
    widths = _RANGES * (np.ptp(model.y, axis=0) + model.graph.discrete)
    # At an atom, such as a censoring limit, a term is a probability, which no density can rival.
    at_atom = rows.at_atom(model, simulator.view.simulate(values, 1, rng)[:, :, 0])
    anywhere = np.where(at_atom, terms, -np.log(widths[widths > 0]).sum())

    def better(log_terms: Array) -> float:
        return float(np.quantile(log_terms.sum(axis=1), _BETTER, method="nearest"))

    with_errors = max(
        better(np.logaddexp(np.log1p(-share) + terms, np.log(share) + anywhere))
        for share in np.geomspace(1 / len(model), _LARGEST_SHARE, _SHARES)
    )
    return with_errors > better(terms) + _STRONG
