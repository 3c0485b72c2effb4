"""A sample of p-values against the uniform law."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp import subuniform
from pymc_ppp.core.numbers import unit_array
from pymc_ppp.plots.panels.distribution import SAMPLE, UNIFORM, distribution_panel
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.selection import Coords, VarNames, choose, each_row, labeller_or_default
from pymc_ppp.results.calibration import Calibration
from pymc_ppp.results.pvalues import PValues

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

LEVEL = 0.05


def plot_convex_order(
    samples: Any,
    *,
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot the integrated and the plain distribution function of a sample of p-values.

    A law is sub-uniform if φ(x) = E(x − P)₊ stays below the uniform's x²/2 and meets it at 1. Its
    distribution function may then pass the uniform's, but never 2α. A sample strays from its law
    by chance: :func:`pymc_ppp.subuniform.convex_order_test` says whether it strays too far.

    Parameters
    ----------
    samples : array_like, xarray.Dataset, PValues or Calibration
        The p-values, with a row of panels for each variable. A ``PValues`` gives its ``p``, and a
        ``Calibration`` the reference p-values of each statistic.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for "idf", "ecdf", "uniform" and "bound".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> worst = ppp.subuniform.worst_case(0.1).rvs(size=2000, random_state=1)
    >>> pc = ppp.plot_convex_order(worst)
    """
    labelled = _samples(samples, var_names, coords, labeller_or_default(labeller))
    return Figure(
        (panel for label, values in labelled for panel in _panels(label, values)),
        columns=2,
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _samples(
    samples: Any, var_names: VarNames, coords: Coords, labeller: Any
) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(samples, Calibration):
        for name, rows in choose(samples.variables, var_names, coords).items():
            for label, isel in each_row(name, rows, labeller):
                yield label, rows["reference_p"][isel].values
        return
    if isinstance(samples, PValues):
        samples = samples.p
    elif isinstance(samples, xr.DataArray):
        samples = samples.to_dataset(name=str(samples.name or "p"))
    elif not isinstance(samples, xr.Dataset):
        samples = xr.Dataset({"p": xr.DataArray(unit_array("samples", samples))})
    for key, values in choose(samples.data_vars, var_names, coords).items():
        yield labeller.make_label_flat(key, {}, {}), values.values


def _panels(label: str, values: np.ndarray) -> Iterator[Panel]:
    values = values[pd.notna(values)]
    if not values.size:
        for kind in ("integrated", "plain"):
            yield message_panel(f"{label} {kind}", label, "No p-value is defined.")
        return
    values = unit_array(f"The sample {label}", values)
    x = np.linspace(0, 1, 201)
    integrated = Panel(
        f"{label} integrated",
        f"{label}: integrated distribution function\nn = {values.size:,}, mean {values.mean():.3g}",
        Axis("x", limits=(0, 1)),
        Axis("mean of (x − p)₊", limits=(0, None)),
    )
    integrated.line("idf", x, subuniform.idf(values, x), **SAMPLE)
    integrated.line("uniform", x, x**2 / 2, **UNIFORM)
    yield integrated
    share = f"{np.mean(values <= LEVEL):.1%} are at most {LEVEL}; the bound is {2 * LEVEL:.0%}"
    yield distribution_panel(f"{label} plain", f"{label}: distribution function\n{share}", values)
