"""A fitted posterior, from which decisions are made."""

import os
from dataclasses import replace
from typing import Any

import cloudpickle

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import checks, runtime
from robas_ppl.core.notes import warn
from robas_ppl.costs.base import Cost
from robas_ppl.results import fit_file, schema
from robas_ppl.results.decision import decision_groups
from robas_ppl.results.schema import Groups, Result
from robas_ppl.workflow import decision, saving
from robas_ppl.workflow.evidence import ModelEvidence
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.review import review

# The number in the RoBAS paper's studies.
SCENARIOS = 900


class Fit:
    """What `fit` returns. Any number of decisions can be made from it without refitting."""

    def __init__(self, belief: FittedModel) -> None:
        self._fitted = belief

    def __repr__(self) -> str:
        model, method = self._fitted.model, self._fitted.method
        return f"<Fit of {model.graph.outcome!r} on {len(model)} rows by {method.description}>"

    def _groups(self) -> Groups:
        """Copies, so that a change to one result does not reach the next."""
        return {name: group.copy(deep=True) for name, group in self._fitted.groups.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        with runtime.modelling():
            saved = saving.to_saved(self._fitted)
        # Plain pickle cannot carry a decorated function, a lambda or a `pm.Model`.
        parts = saved, self._fitted.model.fn, self._fitted.settings
        return _unpickled, (cloudpickle.dumps(parts),)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and the data to one netCDF file, which the model's `load` reads.

        The file holds no code and no pickle. It replaces any file at `path` in one step.
        """
        with runtime.modelling():
            saved = saving.to_saved(self._fitted)
        fit_file.write(saved, path)

    def to_arviz(self) -> Result:
        """The posterior, its predictive, the data and the diagnostics, without a decision."""
        with runtime.modelling():
            return schema.container(self._groups())

    def decide(
        self,
        *,
        cost: Cost | None = None,
        ambiguity: Ambiguity | None = None,
        given: Any = None,
        scenarios: int = SCENARIOS,
    ) -> Result:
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
        fitted = self._fitted
        settings = replace(
            fitted.settings,
            cost=fitted.settings.cost if cost is None else cost,
            ambiguity=fitted.settings.ambiguity if ambiguity is None else ambiguity,
        )
        with runtime.modelling():
            rows = fitted.model.read_given(given)
            evidence = ModelEvidence(fitted, settings.cost, settings.ambiguity, rows, scenarios)
            solved = evidence.solve()
            notes = solved.notes + review(evidence, solved)
            if rows is not None and fitted.draws is not None:
                notes = rows.notes + notes
            report = decision.report(solved, settings.cost, settings.ambiguity, evidence.cases)
            groups = self._groups()
        decided = decision_groups(report, fitted.notes + notes)
        decided["diagnostics"] = schema.merged(decided["diagnostics"], groups["diagnostics"])
        warn(notes)
        return schema.container(groups | decided)


def _unpickled(payload: bytes) -> Fit:
    saved, fn, settings = cloudpickle.loads(payload)
    with runtime.modelling():
        return Fit(saving.restore(saved, fn, settings, {}))
