"""The errors and the warning that the package raises."""


class RobasError(Exception):
    """Base of every error that this package raises on purpose."""


class SettingError(RobasError, ValueError):
    """A setting, or a combination of settings, cannot work."""


class DataError(RobasError, ValueError):
    """The data cannot be used as given."""


class ModelError(RobasError, ValueError):
    """The model cannot be simulated or fitted correctly."""


class InfeasibleError(RobasError, ValueError):
    """No decision meets the constraints, or the ambiguity set is empty."""


class NoRecourseError(InfeasibleError, SettingError):
    """A scenario has no recourse at this decision, which is thus outside the cost's domain."""

    outcome: tuple[float, ...] = ()


class UnboundedError(RobasError, ValueError):
    """The cost has no finite optimum."""


class SolverError(RobasError, RuntimeError):
    """No solver reached an answer that could be verified."""


class RobasWarning(UserWarning):
    """There is an answer, but something about it needs attention."""
