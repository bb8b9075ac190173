"""A fitted posterior, from which decisions are made."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import checks, runtime
from robas_ppl.costs.base import Cost
from robas_ppl.results import advice, schema
from robas_ppl.workflow import decision
from robas_ppl.workflow.evidence import Belief, Question

SCENARIOS = 900


class Fit:
    """What `fit` returns. Any number of decisions can be made from it without refitting."""

    def __init__(self, belief: Belief) -> None:
        self._belief = belief

    def __repr__(self) -> str:
        model, posterior = self._belief.model, self._belief.settings.posterior
        return (
            f"<Fit of {model.graph.outcome!r} on {len(model)} rows by {schema.describe(posterior)}>"
        )

    @cached_property
    def _groups(self) -> schema.Groups:
        return schema.posterior_groups(self._belief)

    def _copies(self) -> schema.Groups:
        return {name: group.copy(deep=True) for name, group in self._groups.items()}

    def to_arviz(self) -> Any:
        """The posterior, its predictive, the data and the diagnostics, without a decision."""
        with runtime.numerics():
            return schema.container(self._copies())

    def decide(
        self,
        *,
        cost: Cost | None = None,
        ambiguity: Ambiguity | None = None,
        given: Any = None,
        scenarios: int = SCENARIOS,
    ) -> Any:
        """Make the decision with the least worst-case cost.

        Parameters
        ----------
        cost, ambiguity
            In place of those given to `robust_decision`.
        given
            For a model with covariates, `{name: new rows}`. There is one decision per row.
        scenarios
            The number of predictive samples at the centre of the ambiguity set.

        Returns
        -------
        The installed ArviZ's container, read as `result[group][variable]`.
        """
        checks.count("scenarios", scenarios, 1)
        belief = self._belief
        settings = replace(
            belief.settings,
            cost=belief.settings.cost if cost is None else cost,
            ambiguity=belief.settings.ambiguity if ambiguity is None else ambiguity,
        )
        with runtime.numerics():
            question = Question(belief, settings.cost, settings.ambiguity, given, scenarios)
            decisions = question.decide()
            notes = question.notes + decisions.notes + advice.advise(question, decisions)
            groups = self._copies()
            made = schema.decision_groups(
                decisions, settings.cost, settings.ambiguity, question.cases, belief.notes + notes
            )
            made["diagnostics"] = schema.merged(made["diagnostics"], groups["diagnostics"])
        decision.warn(notes)
        return schema.container(groups | made)
