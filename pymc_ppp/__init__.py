"""Posterior predictive p-values for PyMC and ArviZ, with a guaranteed false-alarm rate."""

from pymc_ppp import subuniform
from pymc_ppp.analyses.calibrate import calibrate
from pymc_ppp.analyses.check import check
from pymc_ppp.analyses.combine import combine
from pymc_ppp.analyses.correct import correct
from pymc_ppp.analyses.fisher import fisher_bounds
from pymc_ppp.analyses.invariant import invariant_pvalue
from pymc_ppp.analyses.pointwise import pointwise
from pymc_ppp.analyses.pvalue import pvalue
from pymc_ppp.analyses.residuals import quantile_residuals
from pymc_ppp.plots.calibration import plot_calibration
from pymc_ppp.plots.check import plot_check
from pymc_ppp.plots.convergence import plot_convergence
from pymc_ppp.plots.convex_order import plot_convex_order
from pymc_ppp.plots.fisher_bounds import plot_fisher_bounds
from pymc_ppp.plots.invariant import plot_invariant
from pymc_ppp.plots.pointwise import plot_pointwise
from pymc_ppp.plots.pvalue import plot_pvalue
from pymc_ppp.plots.residuals import plot_residuals
from pymc_ppp.results.base import from_datatree
from pymc_ppp.results.calibration import Calibration
from pymc_ppp.results.combined import Combined
from pymc_ppp.results.invariant import InvariantPValue
from pymc_ppp.results.pvalues import PValues
from pymc_ppp.results.report import Report
from pymc_ppp.statistics.statistic import Statistic

__all__ = [
    "Calibration",
    "Combined",
    "InvariantPValue",
    "PValues",
    "Report",
    "Statistic",
    "calibrate",
    "check",
    "combine",
    "correct",
    "fisher_bounds",
    "from_datatree",
    "invariant_pvalue",
    "plot_calibration",
    "plot_check",
    "plot_convergence",
    "plot_convex_order",
    "plot_fisher_bounds",
    "plot_invariant",
    "plot_pointwise",
    "plot_pvalue",
    "plot_residuals",
    "pointwise",
    "pvalue",
    "quantile_residuals",
    "subuniform",
]
