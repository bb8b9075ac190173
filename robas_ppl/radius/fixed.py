"""A radius, or a sweep of radii, that the user gave."""

from dataclasses import dataclass

from robas_ppl.radius.base import Choice, Evidence, Rule
from robas_ppl.solvers.program import Program


@dataclass(frozen=True)
class Fixed(Rule):
    """One radius, or a tuple of them."""

    radius: float | tuple[float, ...]

    @property
    def _sweep(self) -> tuple[float, ...] | None:
        return self.radius if isinstance(self.radius, tuple) else None

    @property
    def _description(self) -> str:
        return "as given"

    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        return [self._solve(program) for program in evidence.programs]

    def _solve(self, program: Program) -> list[Choice]:
        """In rising order: a program only ever adds support points, so the values cannot fall."""
        radii = self.radius if isinstance(self.radius, tuple) else (self.radius,)
        solved = {r: Choice(float(r), program.solve(float(r))) for r in sorted(radii)}
        return [solved[radius] for radius in radii]
