"""Spare each of many series the tracing and the checks of a simulator that another has had."""

from collections.abc import Hashable

from robas_ppl.core.padding import padded_rows
from robas_ppl.models.bound import BoundModel, Kinds
from robas_ppl.models.simulation.simulator import Simulator


class Peers:
    """What models that come from one function, with data of one kind, have found.

    `kinds` are those of the arguments that the last one took.
    """

    def __init__(self) -> None:
        self.kinds: Kinds | None = None
        self._last: dict[int, tuple[Hashable, Simulator]] = {}

    def simulator(self, model: BoundModel) -> Simulator:
        """One that gives the same numbers as `Simulator(model)`."""
        likeness = None if model.covariates or model.latents else model.graph.likeness()
        if likeness is None:
            return Simulator(model)
        rows = padded_rows(len(model))
        known, peer = self._last.get(len(rows), (None, None))
        if peer is not None and known == likeness:
            padded = model.graph if len(rows) == len(model) else model.at_rows(rows)
            if padded is not None and padded.likeness() == likeness:
                return peer.for_model(model, rows, padded)
        simulator = Simulator(model)
        if simulator.full.rows == len(rows) and simulator.has_density:
            self._last[len(rows)] = likeness, simulator
        return simulator
