"""`solve`: a robust decision from samples that you already have."""

from collections.abc import Sequence
from typing import Any

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.core import checks, clock, runtime
from robas_ppl.core.data import Array, Axis, Table, read_points, samples_as_rows
from robas_ppl.core.errors import DataError
from robas_ppl.core.notes import Kind, Note, as_text, warn
from robas_ppl.core.scenarios import Scenarios, Source, require_size, uniform
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit, read_limits
from robas_ppl.decision import samples as samples_
from robas_ppl.decision.pipeline import decide
from robas_ppl.decision.samples import SampleProblem, Samples
from robas_ppl.models.arguments import require_aligned
from robas_ppl.radius.fixed import Fixed
from robas_ppl.results import schema
from robas_ppl.results.decision import decision_groups
from robas_ppl.results.schema import Result


def solve(
    cost: Cost,
    samples: Any,
    ambiguity: Ambiguity | None = None,
    weights: Any = None,
    *,
    var: str | None = None,
    rows: int | None = None,
    subject_to: Sequence[AnyLimit] = (),
    time_limit: float | None = None,
    progress: bool = True,
) -> Result:
    """Make a robust decision from samples of the outcome, with no model.

    Parameters
    ----------
    cost
        What to minimise.
    samples
        Shape `(N,)` or `(N, D)`, or a DataFrame, whose labels carry through. Or ArviZ samples: a
        container, whose `predictions` or else `posterior_predictive` is used, or one group or
        variable. `chain`, `draw` and `sample` count the samples; all other dimensions are columns.
    ambiguity
        The set of distributions around the samples to guard against. None takes `KL()` for ArviZ
        samples, with `subject_to` or for a `Replenishment`, and `MMD()` otherwise.
    weights
        Non-negative, shape `(N,)`. They need not sum to one.
    var
        The variable to decide for, if the ArviZ group has several.
    rows
        For samples from a model, the number of data rows that it was fitted to. The radius follows
        that, and not the number of samples. None reads it from the container's `observed_data`,
        or else from the attribute that `Fit.predict` sets.
    subject_to
        `ServiceLevel`, `FillRate` and `Limit`, each of which holds for every distribution in the
        set. The result then has the group `limits`.
    time_limit
        Seconds after which to return the best decision so far, with its gap and a warning. Work
        goes on until every case and radius has a first decision.
    progress
        Show a progress bar if the decision takes more than a few seconds.

    Returns
    -------
    An ArviZ container with the groups `decision`, `worst_case`, `scenarios` and `diagnostics`.
    """
    checks.instance("cost", cost, Cost, "Newsvendor(holding=3, backorder=8)")
    subject_to = read_limits(subject_to, cost)
    found = samples_.read(samples, var, rows)
    if ambiguity is None:
        ambiguity = KL() if found.from_arviz or subject_to or cost._over_periods else MMD()
    checks.instance("ambiguity", ambiguity, Ambiguity, "MMD()")
    ambiguity._check(Source("rp.solve"))
    ambiguity._check_cost(cost)
    table = found.table
    require_size("samples", *table.values.shape)
    columns = Axis("column", table.values.shape[1], table.columns)
    scenarios = Scenarios(table.values, _weights(weights, table), columns)
    with runtime.numerics(), clock.running(time_limit, progress):
        decided = decide(SampleProblem(cost, ambiguity, subject_to, scenarios, found.rows))
        notes = clock.noted(_unknown_rows(found, ambiguity) + decided.notes)
    groups = decision_groups(decided.report)
    groups["decision"].attrs["warnings"] = as_text(notes)
    if found.rows is not None:
        groups["decision"].attrs["rows"] = int(found.rows)
    warn(notes)
    return schema.container(groups)


def _unknown_rows(found: Samples, ambiguity: Ambiguity) -> tuple[Note, ...]:
    if not found.from_arviz or found.rows is not None or isinstance(ambiguity._rule, Fixed):
        return ()
    text = (
        f"The radius was chosen as if these {len(found.table.values):,} draws were rows of data, "
        "because the samples do not say how many rows the model was fitted to. With fewer rows it "
        "is too small. Pass that number as rows=, with the radius Credible(); or give the radius "
        "as a number."
    )
    return (Note(Kind.UNKNOWN_ROWS, text),)


def _weights(weights: Any, samples: Table) -> Array:
    if weights is None:
        return uniform(len(samples.values))
    table = read_points("weights", samples_as_rows(weights))
    require_aligned({"samples": samples, "weights": table})
    if (table.values < 0).any():
        raise DataError(
            f"weights is negative in {table.name_rows(table.values < 0)}. Correct that."
        )
    if table.values.shape[1] > 1 or not table.values.any():
        raise DataError("weights must be one number per sample, and not all zero.")
    return table.values[:, 0] / table.values.sum()
