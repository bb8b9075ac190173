"""A radius, or a sweep of radii, that the user gave."""

from dataclasses import dataclass

from robas_ppl.radius.base import Choice, Evidence, SeparateRule
from robas_ppl.radius.search import Search


@dataclass(frozen=True)
class Fixed(SeparateRule):
    """One radius, or a tuple of them."""

    radius: float | tuple[float, ...]

    @property
    def _sweep(self) -> tuple[float, ...] | None:
        return self.radius if isinstance(self.radius, tuple) else None

    @property
    def _description(self) -> str:
        return "as given"

    def _search(self, evidence: Evidence, case: int) -> Search[list[Choice]]:
        """In rising order: a program only ever adds support points, so the values cannot fall."""
        radii = self.radius if isinstance(self.radius, tuple) else (self.radius,)
        program, solved = evidence.programs[case], {}
        for radius in sorted(map(float, radii)):
            yield radius - program.floor
            solved[radius] = Choice(radius, program.solve(radius))
        return [solved[radius] for radius in radii]
