"""Names for what users may pass. The checks at each entry point say what is wrong with the rest."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

# A column's label or its position.
Column: TypeAlias = Hashable
# One number for all columns, or one for each: in order, or by label as a mapping, Series or frame.
# A mapping is invariant in its keys, so `Hashable` there would refuse a `dict[str, float]`.
PerColumn: TypeAlias = ArrayLike | Mapping[Any, float]
# Arrays, nested in any containers that JAX knows. Python's types cannot say that.
PyTree: TypeAlias = Any
