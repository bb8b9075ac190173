"""Numbers that tell whether a model is still the one that was fitted, in any process or version."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# Log densities agree between library versions far more closely than this.
_TOLERANCE = 1e-6
# Two samples of one distribution are called different once in this many comparisons.
_FALSE_ALARMS = 1e-8
# Simulations that are this correlated were made from the same noise, and must then be equal.
_SAME_NOISE = 0.9


@dataclass(frozen=True)
class Fingerprint:
    """A model at its data and at one draw.

    Attributes
    ----------
    shapes
        Of each unobserved variable.
    log_densities
        Of each variable that has one, priors included.
    simulations
        Of the outcome, `(sample, column)`; empty where its density already tells.
    """

    outcome: str
    observed: Array
    shapes: Mapping[str, tuple[int, ...]]
    log_densities: Mapping[str, float]
    simulations: Array

    def difference(self, now: "Fingerprint") -> str | None:
        """In words, the first way in which the model `now` differs from this one."""
        if self.observed.shape != now.observed.shape or not np.allclose(
            self.observed, now.observed, rtol=_TOLERANCE, atol=0, equal_nan=True
        ):
            return f"{self.outcome!r} observes other data"
        for name in {**self.log_densities, **now.log_densities}:
            before, after = self.log_densities.get(name), now.log_densities.get(name)
            if before is None or after is None:
                return f"the term {name!r} is in only one of them"
            if not np.isclose(before, after, _TOLERANCE, _TOLERANCE, equal_nan=True):
                return f"the density of {name!r} is different"
        if not _alike(self.simulations, now.simulations):
            return f"{self.outcome!r} is simulated differently"
        return None


def _alike(before: Array, after: Array) -> bool:
    from scipy import stats

    if before.shape != after.shape:
        return False
    if np.allclose(before, after, _TOLERANCE, 0, equal_nan=True):
        return True
    # Another version of a library may draw other noise. The distributions must then agree.
    with np.errstate(all="ignore"):
        ranks = stats.rankdata([before.ravel(), after.ravel()], axis=1)
        same_noise = before.shape[1] == 1 and np.corrcoef(ranks)[0, 1] > _SAME_NOISE
    agree = stats.ks_2samp(before, after, method="asymp").pvalue.min() > _FALSE_ALARMS
    return bool(agree and not same_noise)
