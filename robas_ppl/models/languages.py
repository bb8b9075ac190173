"""From a user's function to the `Graph` and the `Joint` of its own language.

PyMC takes seconds to import, so it is imported only for a PyMC model.
"""

import numpy as np

from robas_ppl.core import data
from robas_ppl.core.data import Array
from robas_ppl.models.graph import Arguments, Graph, ModelFunction
from robas_ppl.models.joint import Joint
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.numpyro import sites as numpyro_sites
from robas_ppl.models.numpyro.graph import NumPyroGraph
from robas_ppl.models.numpyro.joint import NumPyroJoint
from robas_ppl.models.user_model import is_pymc_model


def graph_of(
    fn: ModelFunction, arguments: Arguments, outcome: str | None, *, is_traceable: bool = False
) -> Graph:
    returned, trace = numpyro_sites.run(fn, arguments, numpyro_sites.at_prior_centre)
    if isinstance(returned, MarketingFunction):
        from robas_ppl.models.pymc.marketing import MarketingGraph

        return MarketingGraph(returned, arguments)
    if not is_pymc_model(returned):
        graph = NumPyroGraph(fn, arguments, trace, outcome)
        foreign = any(
            data.is_array(v) and not isinstance(v, np.ndarray) for v in arguments.values()
        )
        if foreign and not is_traceable:
            graph.require_traceable()
        return graph
    from robas_ppl.models.pymc.graph import PyMCGraph

    return PyMCGraph(fn, returned, outcome)


def joint_of(graph: Graph, repaired: Array | None = None) -> Joint:
    """The whole model; with `repaired` in place of the outcome's first rows, if it is given."""
    if isinstance(graph, NumPyroGraph):
        return NumPyroJoint(graph, repaired)
    from robas_ppl.models.pymc.graph import PyMCGraph
    from robas_ppl.models.pymc.joint import PyMCJoint

    if isinstance(graph, PyMCGraph):
        return PyMCJoint(graph, repaired)
    from robas_ppl.models.pymc.marketing import MarketingGraph, MarketingJoint

    assert isinstance(graph, MarketingGraph)
    return MarketingJoint(graph)
