"""Which checks a variable gets, and each one's share of α. The response's values play no part."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import Strata
from pymc_ppp.statistics.battery.bins import MOST_BINS
from pymc_ppp.statistics.battery.catalogue import CHECKS, Label
from pymc_ppp.statistics.battery.design import Design, standardised
from pymc_ppp.statistics.battery.measures import (
    Viewpoint,
    check_discrepancy,
    data_statistic,
    has_residuals,
)
from pymc_ppp.statistics.battery.residuals import normal_scores
from pymc_ppp.statistics.choosing import discrepancies_of
from pymc_ppp.statistics.discrepancies import has_density
from pymc_ppp.statistics.named import NAMED
from pymc_ppp.statistics.statistic import Statistic

Shares = dict[Label, float]

# What a model usually fits by construction gets little: its misfit is gross when it shows at all.
REAL = {
    "residual_mean": 0.1,
    "residual_dispersion": 0.3,
    "residual_skew": 1.0,
    "residual_kurtosis": 1.0,
    "outliers": 0.8,
}
WHOLE = {
    "residual_mean": 0.1,
    "residual_dispersion": 1.5,
    "residual_skew": 0.3,
    "residual_kurtosis": 0.3,
    "outliers": 0.5,
}
TWO_VALUED = {"residual_mean": 0.1, "outliers": 0.3}
ZEROS, CURVATURE, SPREAD, SERIAL, GROUP_MEANS, GROUP_SPREADS = 1.5, 1.2, 1.0, 1.5, 1.5, 0.8
KNOWN_TREND, NEW_TREND = 0.15, 1.5


class Planned(NamedTuple):
    discrepancy: Discrepancy
    share: float


def battery_of(response: Response, design: Design, strata: Strata) -> list[Planned]:
    if not has_residuals(response):
        discrepancies = discrepancies_of(_counted(response, design), response, strata, "indicator")
        one_sided = ("group_means", "group_spreads", "worst_deviance", "outliers")
        return [
            Planned(
                replace(it, alternative="greater") if it.labels[0].startswith(one_sided) else it, 1
            )
            for it in discrepancies
        ]
    viewpoint, size = Viewpoint.of(response, design), len(response.variable.values)
    return [
        Planned(_thinned(check_discrepancy(label, viewpoint, strata), size), share)
        for label, share in _shares(response, viewpoint).items()
        if size >= CHECKS[label.name].fewest
    ]


def _thinned(discrepancy: Discrepancy, size: int) -> Discrepancy:
    """Any number of draws is valid if it is fixed from the sizes alone. Exact sums cost most."""
    work, fewest, most = (2**15, 12, 128) if discrepancy.width == MOST_BINS else (2**18, 100, 1000)
    return replace(discrepancy, most_draws=int(np.clip(work // size, fewest, most)))


def _shares(response: Response, viewpoint: Viewpoint) -> Shares:
    likelihood, design = response.likelihood, viewpoint.design
    assert likelihood is not None
    if viewpoint.unordered:
        support_size = likelihood.support_size or 0
        each = {Label("residual_mean"): 0.3, **_against(design, [], spreads=False)}
        categories = range(support_size if support_size <= MOST_BINS else 0)
        rarity = {Label("residual_mean"): 1.0, Label("outliers"): 0.5}
        return rarity | {
            label._replace(category=category): share / support_size
            for label, share in each.items()
            for category in categories
        }
    two_valued = likelihood.kind == "binary"
    base = TWO_VALUED if two_valued else REAL if likelihood.kind == "continuous" else WHOLE
    shares = {Label(name): share for name, share in base.items()}
    if viewpoint.binned and likelihood.kind == "count":
        shares[Label("excess_zeros")] = ZEROS
    fitted = response.probe(1).law.location()[0]
    return shares | _against(design, [fitted], spreads=not two_valued)


def _against(design: Design, fitted: list[Array], spreads: bool) -> Shares:
    """Checks against the fitted value, covariates, groups and time. A family splits one share."""
    # A covariate that ranks the values as the fitted value does stands in for it, under a name.
    own = [it for it in fitted if not any(_ranks_alike(it, x) for x in design.covariates.values())]
    columns: dict[str | None, Array] = dict(zip([None], own, strict=False))
    columns.update(design.covariates.items())
    distinct = {name: len(np.unique(it[np.isfinite(it)])) for name, it in columns.items()}
    varying = [name for name, count in distinct.items() if count > 1]
    curved = [name for name, count in distinct.items() if count > 2]
    factors = [name for name, (_, labels) in design.factors.items() if len(labels) > 1]
    grouped = [None if name == design.by else name for name in factors]
    timed = design.times is not None and len(np.unique(design.times)) > CHECKS["serial"].fewest
    families: list[tuple[str, list[str | None], float]] = [
        ("curvature", curved, CURVATURE),
        ("spread", varying if spreads else [], SPREAD),
        ("trend", varying, NEW_TREND if design.declared else KNOWN_TREND),
        ("group_means", grouped, GROUP_MEANS),
        ("group_spreads", grouped if spreads else [], GROUP_SPREADS),
        ("serial", [None] if timed else [], SERIAL),
    ]
    return {
        Label(name, against): share / len(members)
        for name, members, share in families
        for against in members
    }


def _ranks_alike(fitted: Array, column: Array) -> bool:
    ours, theirs = (normal_scores(standardised(it))[0] for it in (fitted, column))
    return np.allclose(ours, theirs) or np.allclose(ours, -theirs)


def _holds_lagged_response(response: Response) -> bool:
    """Replicates drawn on the observed lags do not have the data's serial correlation."""
    y = response.variable.data.values
    constants = [it.values for it in response.fit.constants.values() if it.shape[:1] == y.shape]
    columns = [column for it in constants for column in it.reshape(len(y), -1).T]
    return any(np.array_equal(it[lag:], y[:-lag]) for it in columns for lag in range(1, 13))


def _counted(response: Response, design: Design) -> dict[str, Statistic | str]:
    """The best that replicates allow, where there is no distribution function."""
    likelihood, size = response.likelihood, len(response.variable.values)
    by_density = has_density(response) and not response.fit.is_prior
    names = ["deviance", "worst_deviance", "deviance_spread"] if by_density else []
    if likelihood is not None and likelihood.kind in ("circular", "categorical") and names:
        return {name: name for name in names}
    replicates = response.probe(2).replicates
    whole = not (replicates[np.isfinite(replicates)] % 1).any()
    if design.times is not None and _holds_lagged_response(response):
        design = replace(design, times=None)
    labels = list(_against(design, [], spreads=True))
    if whole:
        names += ["mean", "dispersion", "zeros", "max"]
    elif design.covariates:
        names += ["mean", "std"]
        labels += [Label(name) for name in ("residual_skew", "residual_kurtosis", "outliers")]
    else:
        names += ["mean", "std", "skew", "kurtosis", "min", "max"]
    checks = {
        str(it): data_statistic(it, design) for it in labels if size >= CHECKS[it.name].fewest
    }
    return {name: NAMED.get(name, name) for name in names} | checks
