"""The MMD ball as a setting, and the choice of its kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.mmd.program import KernelBall
from robas_ppl.ambiguity.mmd.support import among_the_outcomes, read_support
from robas_ppl.core import kernels
from robas_ppl.core.data import Array, is_array, per_column, read_points
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.scenarios import Needs, Scenarios
from robas_ppl.core.support import Box
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.program import Program

# The median heuristic takes no weights. It is given this many points, as many as it looks at.
_RESAMPLED_POINTS = 1000


@dataclass(frozen=True)
class MMD(Ball):
    """Every distribution on the support within a maximum mean discrepancy of the scenarios.

    Parameters
    ----------
    radius
        A number, a list, or a rule. No MMD exceeds `sqrt(2)`.
    kernel
        `"gaussian"`, `"laplace"` or `"inverse_multiquadric"`.
    lengthscale
        A number, or one per column. None applies the median heuristic to the scenarios.
    support
        A `Box`, or extra points `(M, D)` that are used exactly as given. None is the range of
        the scenarios; or, for several columns and a `Credible` radius, the scenarios themselves.
    """

    kernel: str = "gaussian"
    lengthscale: ArrayLike | Mapping[str, float] | None = None
    support: Box | ArrayLike | None = None

    _scenario_needs = Needs.BY_DRAW

    @property
    def _kernel_name(self) -> str:
        return self.kernel

    def __post_init__(self) -> None:
        super().__post_init__()
        kernels.check_settings(self.kernel, self.lengthscale)
        if not (self.support is None or isinstance(self.support, Box)):
            if not is_array(self.support):
                raise SettingError("support must be a Box(lower, upper) or an array of points.")
            read_points("support", self.support)

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        kernel, merged = self._kernel(scenarios), scenarios.merged()
        if self.support is None and self._rule._follows_the_data and merged.columns.size > 1:
            support = among_the_outcomes(merged)
        else:
            support = read_support(self.support, merged, loss.label)
        return KernelBall(merged, loss, kernel, support, radius_is_searched=self._rule._searches)

    def _kernel(self, scenarios: Scenarios) -> Kernel:
        columns = scenarios.columns
        if not self._rule._uses_posterior_kernel:
            return Kernel.fitted(self.kernel, self.lengthscale, _unweighted(scenarios), columns)
        assert scenarios.kernel is not None
        if self.lengthscale is not None:
            given = per_column("lengthscale", self.lengthscale, columns)
            if not np.allclose(given, scenarios.kernel.lengthscale, atol=0):
                raise SettingError(
                    "Guarantee needs the posterior's lengthscale: leave MMD's unset."
                )
        return scenarios.kernel


def _unweighted(scenarios: Scenarios) -> Array:
    """Points of equal weight that stand for the scenarios, by systematic resampling."""
    if np.ptp(scenarios.weights) == 0:
        return scenarios.points
    merged = scenarios.merged()
    levels = (np.arange(_RESAMPLED_POINTS) + 0.5) / _RESAMPLED_POINTS
    return merged.points[np.searchsorted(merged.weights.cumsum(), levels)]
