"""A series, and its fit as a catalogue holds it: plain data, which can go to any process."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from robas_ppl.calibration.time import pooling
from robas_ppl.calibration.time.history import ALONE, Pooled
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.core.notes import Note
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.fitted import Estimate, Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.simulation.simulator import model_changed

# Densities agree between machines far more closely than this.
_SAME = 1e-6

# What tells whether a model has changed since it was fitted.
_Mark: TypeAlias = Fingerprint | Array | None


@dataclass(frozen=True)
class Series:
    """One series' arguments, the settings with its own unit costs, and its columns of dates."""

    arguments: Mapping[str, Any]
    settings: Settings
    dates: Sequence[Array] = ()


class _Contents(NamedTuple):
    arrays: Mapping[str, Any]
    estimate: Estimate
    mark: _Mark
    covariates: tuple[str, ...]


@dataclass(frozen=True)
class FittedSeries:
    """A fit without its model, which is far larger.

    Attributes
    ----------
    packed
        Its `_Contents`. Compressed, those of a year of days take under half the memory.
    arguments
        The model's, with None for the arrays. The others may be objects that cannot be pickled.
    pooled
        What it has learnt from other series, which all share that.
    """

    packed: bytes
    arguments: Mapping[str, Any]
    settings: Settings
    notes: tuple[Note, ...]
    pooled: Pooled

    @classmethod
    def of(cls, fitted: Fitted) -> "FittedSeries":
        model, history = fitted.model, fitted.calibration.history
        arrays = {name: model.original[name] for name in model.tables}
        mark = _mark(model, fitted.draws)
        contents = _Contents(arrays, fitted.estimate.pooled(ALONE), mark, model.covariates)
        return cls(
            zlib.compress(cloudpickle.dumps(contents), zlib.Z_BEST_SPEED),
            model.original | dict.fromkeys(arrays),
            fitted.settings,
            fitted.notes,
            history.pooled if history else ALONE,
        )

    def unpacked(self) -> _Contents:
        return cloudpickle.loads(zlib.decompress(self.packed))

    def restored(self, user_model: Any, peers: Peers | None = None) -> Fitted:
        """The fit again, unless the model is no longer the one that was fitted."""
        arrays, estimate, mark, covariates = self.unpacked()
        arguments = {**self.arguments, **arrays}
        model = Specification(user_model, self.settings).again(arguments, covariates, peers)
        if not _is_unchanged(mark, _mark(model, estimate.draws)):
            raise model_changed()
        return Fitted.of(model, self.settings, estimate.pooled(self.pooled))


def pooled(fits: Iterable[FittedSeries]) -> Pooled:
    histories = (each.unpacked().estimate.calibration.history for each in fits)
    return pooling.pool(history for history in histories if history is not None)


def _mark(model: Model, draws: Draws | None) -> _Mark:
    """A fingerprint runs the model at the series' own length. The simulator's mark is free."""
    if draws is None:
        return None
    if model.independent and model.simulator.has_density:
        return model.simulator.mark
    return fingerprint(model, draws)


def _is_unchanged(before: _Mark, now: _Mark) -> bool:
    if isinstance(before, Fingerprint) and isinstance(now, Fingerprint):
        return before.difference(now) is None
    if isinstance(before, np.ndarray) and isinstance(now, np.ndarray):
        return before.shape == now.shape and np.allclose(before, now, _SAME, 0, equal_nan=True)
    return before is now
