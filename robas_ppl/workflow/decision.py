"""The decision layer alone: scenarios, a cost and an ambiguity set in, decisions out."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import RobasWarning
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Choice, Evidence, Rule
from robas_ppl.solvers.program import Program


def warn(notes: Iterable[str]) -> None:
    """Warn at the line that called the public function."""
    for note in notes:
        warnings.warn(note, RobasWarning, stacklevel=3)


@dataclass(frozen=True)
class Decisions:
    """A choice for each case (outer list) and radius (inner list)."""

    loss: Loss
    programs: Sequence[Program]
    choices: list[list[Choice]]

    @property
    def notes(self) -> tuple[str, ...]:
        """Each kind of warning once, however many cases and radii raised it."""
        raised = [note for program in self.programs for note in program.warnings]
        raised += [n for row in self.choices for c in row for n in (*c.notes, *c.solution.notes)]
        return tuple({note[:24]: note for note in reversed(raised)}.values())[::-1]


def decide(radius: Any, evidence: Evidence, loss: Loss, cases: int) -> Decisions:
    """Solve at the given radii, or at those a rule chooses. One program may serve all cases."""
    if isinstance(radius, Rule):
        choices = [[choice] for choice in radius._choose(evidence)]
    else:
        choices = [_sweep(program, np.atleast_1d(radius) * 1.0) for program in evidence.programs]
    copies = cases // len(choices)
    return Decisions(loss, list(evidence.programs) * copies, choices * copies)


def _sweep(program: Program, radii: Array) -> list[Choice]:
    """In rising order: a program only ever adds support points, so the values cannot fall."""
    solved = {radius: Choice(radius, program.solve(radius)) for radius in sorted(radii.tolist())}
    return [solved[radius] for radius in radii.tolist()]


def realised(loss: Loss, xs: Sequence[Array], rows: Array) -> Array:
    """What each row costs under its own decision, or under the one decision."""
    if len(xs) == 1:
        return loss.realised(xs[0], rows)
    return np.concatenate([loss.realised(x, row[None]) for x, row in zip(xs, rows, strict=True)])
