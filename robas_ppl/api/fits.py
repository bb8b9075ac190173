"""Many series, each fitted and decided on its own."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
from tqdm import tqdm

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.api.fit import Fit
from robas_ppl.core import checks, executors, runtime
from robas_ppl.core.data import Array, is_polars
from robas_ppl.core.dates import are_dates
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note, warn
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.decision.request import SCENARIOS, Request
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.arguments import snapshot
from robas_ppl.models.bambi import is_bambi_model
from robas_ppl.models.marketing import is_marketing_model
from robas_ppl.models.user_model import parameters_of
from robas_ppl.results import schema
from robas_ppl.results.basis import series_basis
from robas_ppl.results.schema import Result
from robas_ppl.results.series_table import series_group
from robas_ppl.series import work as series
from robas_ppl.series.catalogue import SeriesOf, by_series, followed_by, with_pool
from robas_ppl.series.long_frame import (
    Layout,
    lookalikes,
    numbered_as_in_frame,
    read_frame,
    with_dates,
)
from robas_ppl.series.stored import FittedSeries, Series

# Seconds before the bar shows.
_BAR_DELAY = 1.0
# Stands for `executor=` left out, since None means this process.
_AS_FITTED: Any = "as fitted"


@dataclass(frozen=True)
class _Kept:
    """What an update needs. `unfitted` holds the rows of the series that have no fit yet."""

    constants: Mapping[str, Any]
    pool: bool
    unfitted: Mapping[Hashable, Series]


class Fits(Mapping[Hashable, Fit]):
    """What `fit_each` returns: `fits[key]` is that series' `Fit`, and `decide` decides them all."""

    def __init__(
        self,
        user_model: Any,
        settings: Settings,
        layout: Layout,
        stored: dict[Hashable, FittedSeries | Exception],
        executor: Any,
        kept: "_Kept",
    ) -> None:
        self._model, self._settings, self._layout, self._kept = user_model, settings, layout, kept
        if kept.pool:
            stored = with_pool(stored)
        self._stored, self._executor = stored, executor
        self._fitted = {key: s for key, s in stored.items() if isinstance(s, FittedSeries)}

    def __repr__(self) -> str:
        return f"<Fits of {len(self)} series by {self._layout.by}; {len(self.failures)} failed>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle cannot carry a decorated function, and nothing can carry an executor.
        parts = self._model, self._settings, self._layout, self._stored, self._kept
        return _unpickled, (cloudpickle.dumps(parts),)

    def __len__(self) -> int:
        return len(self._fitted)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fitted)

    def __contains__(self, key: object) -> bool:
        return key in self._fitted

    def __getitem__(self, key: Hashable) -> Fit:
        stored = self._stored[key]
        if isinstance(stored, Exception):
            raise KeyError(f"The series {key!r} has no fit: {stored}")
        stored = replace(
            stored, settings=replace(stored.settings, progress=self._settings.progress)
        )
        with runtime.modelling():
            return Fit(stored.restored(self._model))

    @property
    def failures(self) -> dict[Hashable, str]:
        """The series that could not be fitted, and why. They are not among the keys."""
        return {key: str(s) for key, s in self._stored.items() if isinstance(s, Exception)}

    @property
    def _notes(self) -> tuple[Note, ...]:
        warned = {key: each.notes[0].text for key, each in self._fitted.items() if each.notes}
        total = len(self._stored)
        return (
            *self._layout.notes,
            *lookalikes(self._stored),
            *_counted(self.failures, total, "could not be fitted; see failures"),
            *_counted(warned, total, "have a warning, which decide() will list"),
        )

    def update(self, data: Any, /, *, executor: Any = _AS_FITTED) -> "Fits":
        """New fits, with the rows of a long frame after the others, as `Fit.update` takes them.

        A series may be new, or absent. One that had too few rows is tried again with them all. One
        whose new rows are refused stays as it was, and a warning names it.

        Parameters
        ----------
        data
            The new rows only, with the columns that `fit_each` had.
        executor
            In place of the one given to `fit_each`. None works in this process.
        """
        chosen = self._executor if executor is _AS_FITTED else executor
        executors.require_usable(chosen)
        frame, kept = self._dated(read_frame("data", data)), self._kept
        if len(frame) == 0:
            return self
        new = dict(SeriesOf(frame, self._layout, self._settings, kept.constants, self._stored))
        for key in new.keys() & kept.unfitted.keys():
            new[key] = followed_by(kept.unfitted[key], new[key], self._layout)
        tasks = {key: (self._fitted[key], own) if key in self else own for key, own in new.items()}
        work, progress = partial(series.update, self._model), self._settings.progress
        made = _run(work, tasks, chosen, "Updating", progress, needs_one=False)
        failed = {key: each for key, each in made.items() if isinstance(each, Exception)}
        refused = {key: str(error) for key, error in failed.items() if key in self}
        if len(refused) == len(made):
            _raise_the_first(made)
        stored = self._stored | {key: each for key, each in made.items() if key not in refused}
        unfitted = {**kept.unfitted, **new}
        kept = replace(kept, unfitted={k: unfitted[k] for k in stored if _failed(stored[k])})
        fits = Fits(self._model, self._settings, self._layout, stored, self._executor, kept)
        what = "could not take their new rows, and are as they were"
        warn(_counted(refused, len(made), what))
        warn(note for note in fits._notes if note not in self._notes)
        return fits

    def _dated(self, frame: Any) -> Any:
        """With its dates in the column that had the fitted ones."""
        name = self._settings.time.dates if self._settings.time else None
        if name is None or name in frame or is_polars(frame) or not are_dates(frame.index):
            return frame
        return frame.assign(**{name: frame.index})

    def decide(
        self,
        *,
        cost: Cost | None = None,
        ambiguity: Ambiguity | None = None,
        given: Any = None,
        scenarios: int = SCENARIOS,
        outcome: str | None = None,
        joint: bool = False,
        uncensored: bool = False,
        subject_to: Sequence[AnyLimit] | None = None,
        time_limit: float | None = None,
        executor: Any = _AS_FITTED,
        periods: int | None = None,
    ) -> Result:
        """Decide each series as `Fit.decide` would. Read the result with `to_frame`.

        Parameters
        ----------
        cost, subject_to
            Unit costs and service levels may have one value for each series, matched by its key.
        given
            A long frame of new rows, with the `by` columns; or anything else that `Fit.decide`
            takes, which is then the same for every series.
        time_limit
            For each series.
        executor
            In place of the one given to `fit_each`. None works in this process.

        Returns
        -------
        The installed ArviZ's container, whose group `series` has a row for each order.
        """
        executor = self._executor if executor is _AS_FITTED else executor
        executors.require_usable(executor)
        options = cost, ambiguity, given, scenarios, outcome, joint, uncensored, subject_to
        request = Request(*options, time_limit, periods=periods)
        keys = self._layout.index(list(self._stored))
        by_row = self._layout.takes_frames or given is not None or periods is not None
        shared = request.applied_to(self._settings)
        own = by_series(shared, keys, by_row)
        new_rows, positions = self._new_rows(given)
        made: dict[Hashable, Any] = {key: self._stored.get(key, _NOT_FITTED) for key in new_rows}
        asked = {}
        for key, settings in zip(self._stored, own, strict=True):
            if key not in new_rows:
                made[key] = _NOT_GIVEN
            elif key in self._fitted:
                rates = {"cost": settings.cost, "subject_to": settings.subject_to}
                asked[key] = self._fitted[key], replace(request, given=new_rows[key], **rates)  # type: ignore[arg-type]
        work = partial(series.decide, self._model)
        made |= _run(work, asked, executor, "Deciding", self._settings.progress)

        errors = {key: str(each) for key, each in made.items() if isinstance(each, Exception)}
        facts = [None if key in errors else each for key, each in made.items()]
        made = {key: each if key in errors else each.table for key, each in made.items()}
        warned = {key: made[key].columns["warning"][0] for key in made if key not in errors}
        warned = {key: text for key, text in warned.items() if text}
        warn(_counted(errors, len(made), "have no decision; see the column error"))
        warn(_counted(warned, len(made), "have a warning; see the column warning"))
        if len(asked) > 1 and shared.cost._constrained:
            warn([_constrained_alone(len(asked))])
        if is_polars(given):
            for key in made.keys() - errors.keys():
                labels = numbered_as_in_frame(made[key].labels, positions[key], joint)
                made[key] = made[key]._replace(labels=labels)
        tables = [errors.get(key, each) for key, each in made.items()]
        table = series_group(self._layout.index(list(made)), tables)
        return schema.container({"series": table, **series_basis(facts)})

    def _new_rows(self, given: Any) -> tuple[Mapping[Hashable, Any], dict[Hashable, Array]]:
        """What is given for each series; and, if that comes from a frame, its positions there."""
        if not hasattr(given, "columns"):
            return dict.fromkeys(self._stored, given), {}
        frame = self._dated(read_frame("given", given))
        positions = self._layout.rows("given", frame)
        return self._layout.arguments(frame, positions), positions


def _constrained_alone(count: int) -> Note:
    return Note(
        Kind.CONSTRAINED_ALONE,
        f"The constraints hold for each of the {count} series alone, not for their total. If the "
        "series share a limit, such as a budget, fit them as the groups of one model, and decide "
        "a row of each with joint=True.",
    )


def _unpickled(payload: bytes) -> Fits:
    user_model, settings, layout, stored, kept = cloudpickle.loads(payload)
    return Fits(user_model, settings, layout, stored, None, kept)


_NOT_FITTED = DataError("This series is in given, but was not in the data that were fitted.")
_NOT_GIVEN = DataError("given has no rows of this series.")


def fit_each(
    user_model: Any,
    settings: Settings,
    data: Any,
    by: str | Sequence[str],
    executor: Any,
    columns: Mapping[str, str | Sequence[str]] | None,
    constants: Mapping[str, Any] | None,
    pool: bool,
) -> Fits:
    """See `RobustModel.fit_each`."""
    executors.require_usable(executor)
    checks.flag("pool", pool)
    if is_bambi_model(user_model) or is_marketing_model(user_model):
        raise SettingError(
            "A Bambi model or an MMM holds its data, so it cannot be fitted to each series. Make "
            "the series a group in it, or write the model as a function of its data."
        )
    frame, constants = read_frame("data", data), snapshot(dict(constants or {}))
    parameters = {k: v for k, v in parameters_of(user_model).items() if k not in constants}
    layout = Layout.of(frame, by, columns or {}, parameters)
    if (time := settings.time) is not None:
        frame, name = with_dates(frame, time.dates)
        settings = replace(settings, time=replace(time, dates=name))
        layout = layout.with_columns(frame, [name, time.by])
    elif pool:
        raise SettingError("pool=True shares what series show over time. Set time too.")
    tasks = SeriesOf(frame, layout, settings, constants, ())
    stored = _run(partial(series.fit, user_model), tasks, executor, "Fitting", settings.progress)
    kept = _Kept(constants, pool, {key: tasks[key] for key in stored if _failed(stored[key])})
    return Fits(user_model, settings, layout, stored, executor, kept)


def _run(
    work: Callable[[Collection[Any]], Iterator[Any]],
    tasks: Mapping[Hashable, Any],
    executor: Any,
    title: str,
    progress: bool,
    *,
    needs_one: bool = True,
) -> dict[Hashable, Any]:
    """What was made of each task, or its error. If it `needs_one` and all fail, it raises."""
    if not tasks:
        raise DataError("given has no rows of any series that was fitted. Check its keys.")
    running = executors.each(work, tasks.values(), executor)
    bar = tqdm(
        running, title, len(tasks), False, unit="series", delay=_BAR_DELAY, disable=not progress
    )
    made = dict(zip(tasks, bar, strict=True))
    if needs_one and all(map(_failed, made.values())):
        _raise_the_first(made)
    return made


def _failed(made: object) -> bool:
    return isinstance(made, Exception)


def _raise_the_first(errors: Mapping[Hashable, Exception]) -> None:
    key, error = next(iter(errors.items()))
    error.add_note(f"All {len(errors)} series failed. This is the error of {key!r}.")
    raise error


def _counted(texts: Mapping[Hashable, str], total: int, what: str) -> tuple[Note, ...]:
    """One warning for them all."""
    if not texts:
        return ()
    key, text = next(iter(texts.items()))
    return (
        Note(Kind.SERIES, f"{len(texts)} of {total} series {what}. The first is {key!r}: {text}"),
    )
