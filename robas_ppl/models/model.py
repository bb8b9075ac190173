"""A model on its data, and whether its rows are independent, so that we can simulate them."""

from functools import cached_property

from robas_ppl.core.errors import DataError, ModelError, RobasError
from robas_ppl.models import graph as base
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.graph import Arguments, ModelFunction
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.simulation.row_checks import MissingCovariateError
from robas_ppl.models.simulation.simulator import Simulator


class Model(BoundModel):
    """`peers` spare it what models of the same function have found already."""

    def __init__(
        self,
        fn: ModelFunction,
        arguments: Arguments,
        outcome: str | None,
        covariates: tuple[str, ...],
        peers: Peers | None = None,
    ) -> None:
        super().__init__(fn, arguments, outcome, covariates, peers.kinds if peers else None)
        self.peers = peers
        if peers:
            peers.kinds = self.kinds

    @property
    def independent(self) -> bool:
        """Whether the rows are independent, given the parameters and the covariates."""
        return isinstance(self._simulator, Simulator)

    @property
    def simulator(self) -> Simulator:
        """Raises the reason if the rows are not independent given the covariates."""
        if isinstance(self._simulator, RobasError):
            raise self._simulator
        return self._simulator

    @cached_property
    def _simulator(self) -> Simulator | RobasError:
        if len(self) < 2:
            return DataError(f"{self.graph.outcome} has one row. NPLMMD needs at least two.")
        if self.graph.observed.ndim > 2:
            return DataError(
                f"NPLMMD needs the outcome {self.graph.outcome!r} to have shape (rows,) or (rows, "
                f"columns), not {self.graph.observed.shape}."
            )
        if self.graph.obstacles:
            return self.gaps() or ModelError(" ".join(self.graph.obstacles))
        if self.origin and len(self.tables[self.origin.argument].values) > len(self):
            return ModelError(f"Only some rows of {self.origin.argument} are observed. {base.LAGS}")
        try:
            return self.peers.simulator(self) if self.peers else Simulator(self)
        except ModelError as error:
            return error
        except (NotImplementedError, TypeError) as error:
            return ModelError(
                f"The model cannot be simulated in JAX ({error!r}). Leave posterior unset."
            )

    def with_covariates_found(self) -> "Model":
        """With every argument that makes the rows differ among the covariates."""
        model, peers = self, self.peers
        if peers and set(self.covariates) < set(peers.covariates):
            as_the_last = self._with(peers.covariates)
            if peers.twin(as_the_last) and as_the_last.independent:
                return as_the_last
        while isinstance(missing := model._simulator, MissingCovariateError):
            model = self._with((*model.covariates, missing.argument))
        return model if model.independent else self

    def _with(self, covariates: tuple[str, ...]) -> "Model":
        return Model(self.fn, self.original, self.graph.outcome, covariates, self.peers)
