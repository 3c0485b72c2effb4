"""One verdict on many p-values."""

from typing import Any

import numpy as np

from pymc_ppp.analyses.correct import flattened, plain_pvalues
from pymc_ppp.convex_order.bounds import probability
from pymc_ppp.convex_order.combination import DEPENDENCES, NEEDS, implies, valid_bounds
from pymc_ppp.core.caveats import guarantee
from pymc_ppp.core.options import listing, require_choice
from pymc_ppp.core.tails import Array
from pymc_ppp.results.base import Result
from pymc_ppp.results.combined import Combined
from pymc_ppp.results.pvalues import PValues

ASSUMED = "assumed: the numbers must be uncorrected p-values of proper models, dependent as stated"


def combine(
    p: Any, *, method: str = "fisher", dependence: str | None = None, bound: str = "best"
) -> Combined:
    """Combine posterior predictive p-values into one value to compare with α.

    ======  ==========================  ====================================  ==================
    method  arbitrary                   conditional adds                      independent adds
    ======  ==========================  ====================================  ==================
    fisher  geometric_mean: e (Πp)^1/m  stop_loss, mgf, cantelli              product, doubled
    min     bonferroni: 2m min p                                              sidak
    mean    twice_mean: 2 mean p        sub_gaussian: exp(−6m (½ − mean p)²)
    ======  ==========================  ====================================  ==================

    ``sidak`` is 1 − (1 − 2 min p)^m; :func:`fisher_bounds` gives the other formulas.

    Parameters
    ----------
    p : PValues, list of PValues, or array_like
        A result of :func:`pvalue` or :func:`pointwise`, whose ``p_uncorrected`` is read; results
        of separate fits; or uncorrected p-values in (0, 1], as numbers or in xarray.
    method : {"fisher", "min", "mean"}
        Fisher's score −2 Σ log p, the smallest value, or the mean. Choose before seeing the values.
    dependence : {"independent", "conditional", "arbitrary"}, optional
        ``"independent"``: separate data sets, each with its own parameters. ``"conditional"``:
        tail-estimated values of observations or groups that are independent given the parameters
        of one fit. ``"arbitrary"`` is always safe. A single result knows its own, which you may
        weaken; anything else needs it stated.
    bound : str
        A name from the table, or ``"best"`` for the smallest valid one.

    Returns
    -------
    Combined
        ``p_corrected``, with every valid bound and the name of the one that was used.

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> combined = ppp.combine([0.01, 0.2, 0.03, 0.4], dependence="independent")
    >>> combined.bound, round(combined.p_corrected, 4)
    ('product', 0.0121)
    """
    require_choice("method", method, NEEDS)
    require_choice(f"bound for method={method!r}:", bound, ["best", *NEEDS[method]])
    if dependence is None:
        dependence = _own_dependence(p)
    require_choice("dependence", dependence, DEPENDENCES)
    values, status = _read(p, dependence)
    score, bounds = valid_bounds(values, method, dependence)
    if bound == "best":
        bound = min(bounds, key=bounds.__getitem__)
    elif bound not in bounds:
        raise ValueError(
            f"The {bound!r} bound is not valid under {dependence} dependence. "
            f"Choose from: {listing(['best', *bounds])}."
        )
    return Combined(bounds[bound], score, values.size, bounds, bound, method, dependence, status)


def _own_dependence(p: Any) -> str:
    if isinstance(p, PValues):
        return p.dependence
    _results(p)  # the wrong kind of input is the first thing to mend
    raise ValueError(
        "Say how the p-values depend on each other: dependence='independent' (separate data sets "
        "and parameters), 'conditional' (tail-estimated pointwise values of one fit) or "
        "'arbitrary' (always safe)."
    )


def _results(p: Any) -> list[PValues]:
    """The results that p is made of; none if it is plain numbers."""
    items = list(p) if isinstance(p, list | tuple) else [p]
    if not any(isinstance(item, Result) for item in items):
        return []
    if others := {type(item).__name__ for item in items if not isinstance(item, PValues)}:
        raise TypeError(
            "Pass results of pvalue or pointwise alone, or plain numbers alone, "
            f"not {listing(sorted(others))}."
        )
    return items


def _read(p: Any, dependence: str) -> tuple[Array, str]:
    """The values to combine, and the guarantee that they carry."""
    if not (results := _results(p)):
        return plain_pvalues(p), ASSUMED
    rows = [flattened(result.p_uncorrected) for result in results]
    rows = [row[~np.isnan(row)] for row in rows]
    for result, row in zip(results, rows, strict=True):
        # A fit that brings one value to a list has no dependence of its own.
        if (result is p or row.size > 1) and not implies(result.dependence, dependence):
            raise ValueError(
                f"The values within a result have {result.dependence} dependence, so "
                f"dependence={dependence!r} would be wrong. Pass {result.dependence!r}."
            )
    if not (values := np.concatenate(rows)).size:
        raise ValueError("The result holds no p-value to combine.")
    return probability(values), guarantee(doubt for result in results for doubt in result.doubts)
