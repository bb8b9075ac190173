"""Spare each of many series the tracing and the checks of a simulator that another has had."""

from collections.abc import Hashable

from robas_ppl.core.padding import padded_rows
from robas_ppl.models.bound import BoundModel, Kinds
from robas_ppl.models.simulation.simulator import Simulator


class Peers:
    """What models that come from one function, with data of one kind, have found.

    `kinds` are those of the arguments that the last one took, and `covariates` the last one's.
    """

    def __init__(self) -> None:
        self.kinds: Kinds | None = None
        self.covariates: tuple[str, ...] = ()
        self._last: dict[Hashable, tuple[Hashable, Simulator]] = {}

    def simulator(self, model: BoundModel) -> Simulator:
        """One that gives the same numbers as `Simulator(model)`."""
        if twin := self.twin(model):
            return twin
        simulator, self.covariates = Simulator(model), model.covariates
        is_standard = simulator.full.rows == len(padded_rows(len(model)))
        if is_standard and simulator.has_density:
            likeness = model.graph.likeness(model.covariates)
            if likeness is not None:
                self._last[_kind(model)] = likeness, simulator
        return simulator

    def twin(self, model: BoundModel) -> Simulator | None:
        """From a peer that differs only in its outcome's data, if there is one."""
        known, peer = self._last.get(_kind(model), (None, None))
        if peer is None or model.graph.likeness(model.covariates) != known or model.latents:
            return None
        rows = padded_rows(len(model))
        padded = model.graph if len(rows) == len(model) else model.at_rows(rows)
        if padded is None:
            return None
        # Without covariates, a likeness is the same at any number of rows.
        expected = peer.full_likeness if model.covariates else known
        return peer.for_model(model, rows, padded) if padded.likeness() == expected else None


def _kind(model: BoundModel) -> Hashable:
    return model.covariates, len(padded_rows(len(model)))
