"""Spare each of many series the tracing and the checks of a simulator that another has had."""

from collections.abc import Hashable

from robas_ppl.core.padding import padded_size
from robas_ppl.models.bound import BoundModel, Kinds
from robas_ppl.models.simulation.block import Block
from robas_ppl.models.simulation.simulator import Simulator

# Series that start on other days have other covariates. This many kinds are remembered.
_MOST_KNOWN = 128


class Peers:
    """What models that come from one function, with data of one kind, have found.

    `kinds` are those of the arguments that the last one took, and `covariates` the last one's.
    """

    def __init__(self) -> None:
        self.kinds: Kinds | None = None
        self.covariates: tuple[str, ...] = ()
        self._known: dict[Hashable, Simulator] = {}
        self._blocks: dict[Hashable, Block] = {}

    def simulator(self, model: BoundModel) -> Simulator:
        """One that gives the same numbers as `Simulator(model)`."""
        if twin := self.twin(model):
            return twin
        simulator, self.covariates = Simulator(model), model.covariates
        is_standard = simulator.full.rows == padded_size(len(model))
        if is_standard and simulator.has_density and model.likeness is not None:
            simulator.likeness, self._known[_kind(model)] = model.likeness, simulator
            simulator.blocks_of_peers = self._blocks
            if len(self._known) > _MOST_KNOWN:
                del self._known[next(iter(self._known))]
        return simulator

    def twin(self, model: BoundModel) -> Simulator | None:
        """From a peer that differs only in its outcome's data, if there is one."""
        if not self._known or (peer := self._known.get(_kind(model))) is None:
            return None
        model.resize_like(peer.model)
        return None if model.latents else peer.for_model(model)


def _kind(model: BoundModel) -> Hashable:
    """Without covariates, a likeness is the same at any number of rows."""
    return model.covariates, padded_size(len(model)), model.likeness
