"""Turn a NumPyro or PyMC model into a decision that survives the model being wrong."""

from robas_ppl.ambiguity.chi_squared import ChiSquared
from robas_ppl.ambiguity.kl import KL, BayesianKL, ExpectedKL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.total_variation import TotalVariation
from robas_ppl.ambiguity.transport.sinkhorn import Sinkhorn
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.api.backtest import backtest
from robas_ppl.api.compare import compare
from robas_ppl.api.decorator import RobustModel, robust_decision
from robas_ppl.api.fit import Fit
from robas_ppl.api.fits import Fits
from robas_ppl.api.solve import solve
from robas_ppl.core.errors import (
    DataError,
    InfeasibleError,
    ModelError,
    RobasError,
    RobasWarning,
    SettingError,
    SolverError,
    UnboundedError,
)
from robas_ppl.core.support import Box
from robas_ppl.costs.convex import ConvexCost
from robas_ppl.costs.cvar import CVaR
from robas_ppl.costs.differentiable import JaxCost
from robas_ppl.costs.intervention import Intervention
from robas_ppl.costs.learning import Hinge, KMeans, LeastSquares, Logistic
from robas_ppl.costs.limits import FillRate, Limit, ServiceLevel
from robas_ppl.costs.newsvendor import Newsvendor
from robas_ppl.costs.portfolio import Portfolio
from robas_ppl.costs.stock.cost import Replenishment
from robas_ppl.costs.total import Total
from robas_ppl.costs.two_stage.cost import TwoStage
from robas_ppl.explaining.story import Explanation, explain
from robas_ppl.fitting.time_setting import Time
from robas_ppl.plots.compare import plot_compare
from robas_ppl.plots.decision import plot_decision
from robas_ppl.plots.history import plot_history
from robas_ppl.plots.radius import plot_radius
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.laplace.posterior import Laplace
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts.posterior import RobustNUTS
from robas_ppl.posteriors.smc.posterior import SMC
from robas_ppl.posteriors.trace import Trace
from robas_ppl.radius.credible import Credible
from robas_ppl.radius.cross_validated import CrossValidated
from robas_ppl.radius.guarantee import Guarantee
from robas_ppl.results.frame import to_frame
from robas_ppl.results.summary import summary

__version__ = "0.3.0"

__all__ = [
    "KL",
    "MMD",
    "NPLMMD",
    "NUTS",
    "SMC",
    "BayesianKL",
    "Box",
    "CVaR",
    "ChiSquared",
    "ConvexCost",
    "Credible",
    "CrossValidated",
    "DataError",
    "Empirical",
    "ExpectedKL",
    "Explanation",
    "FillRate",
    "Fit",
    "Fits",
    "Guarantee",
    "Hinge",
    "InfeasibleError",
    "Intervention",
    "JaxCost",
    "KMeans",
    "Laplace",
    "LeastSquares",
    "Limit",
    "Logistic",
    "ModelError",
    "Newsvendor",
    "Nominal",
    "Portfolio",
    "Replenishment",
    "RobasError",
    "RobasWarning",
    "RobustModel",
    "RobustNUTS",
    "ServiceLevel",
    "SettingError",
    "Sinkhorn",
    "SolverError",
    "Time",
    "Total",
    "TotalVariation",
    "Trace",
    "TwoStage",
    "UnboundedError",
    "Wasserstein",
    "backtest",
    "compare",
    "explain",
    "plot_compare",
    "plot_decision",
    "plot_history",
    "plot_radius",
    "robust_decision",
    "solve",
    "summary",
    "to_frame",
]
