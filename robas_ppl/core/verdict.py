"""Which rows are errors: as they were judged, and as the user marked them."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# A row is discounted if it is more probably an error than not.
EVEN_ODDS = 0.5


@dataclass(frozen=True)
class Marks:
    """Masks of the rows that the user says are real, and are errors."""

    real: Array
    errors: Array

    @classmethod
    def none(cls, rows: int) -> "Marks":
        return cls(np.zeros(rows, bool), np.zeros(rows, bool))

    @property
    def leave_nothing_to_judge(self) -> bool:
        return bool((self.real | self.errors).all())

    def updated(self, later: "Marks") -> "Marks":
        return Marks(
            later.real | (self.real & ~later.errors), later.errors | (self.errors & ~later.real)
        )

    def at(self, rows: Array | slice) -> "Marks":
        return Marks(self.real[rows], self.errors[rows])

    def followed_by(self, rows: int, *, real: bool) -> "Marks":
        return Marks(
            np.r_[self.real, np.full(rows, real)], np.r_[self.errors, np.zeros(rows, bool)]
        )

    def with_the_rest_real(self) -> "Marks":
        return Marks(~self.errors, self.errors)


@dataclass(frozen=True)
class Verdict:
    """Each row's normal score, and the probability that it is an error.

    Of several columns, the score is the one that lies furthest out.
    """

    scores: Array
    error_probability: Array

    @property
    def errors(self) -> Array:
        return self.error_probability > EVEN_ODDS

    def marked(self, marks: Marks) -> "Verdict":
        """The user's word overrules the judge's."""
        probability = np.select([marks.real, marks.errors], [0.0, 1.0], self.error_probability)
        return Verdict(self.scores, probability)

    def acquitted(self, rows: Array) -> "Verdict":
        """With these rows counted, whatever the case against them."""
        most = np.where(rows, EVEN_ODDS, 1.0)
        return Verdict(self.scores, np.minimum(self.error_probability, most))

    def at(self, rows: Array) -> "Verdict":
        return Verdict(self.scores[rows], self.error_probability[rows])
