"""The statistics that have names, and reading the ``statistics`` argument."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from pymc_ppp.core.options import require_choice
from pymc_ppp.statistics import moments, normality, ranks
from pymc_ppp.statistics.statistic import Statistic

NAMED = {
    name: Statistic(function, name=name)
    for name, function in {
        "mean": moments.mean,
        "median": ranks.median,
        "std": moments.std,
        "var": moments.var,
        "min": ranks.minimum,
        "max": ranks.maximum,
        "range": ranks.spread,
        "iqr": ranks.iqr,
        "mad": ranks.mad,
        "skew": moments.skew,
        "kurtosis": moments.kurtosis,
        "zeros": ranks.zeros,
        "dispersion": moments.dispersion,
        "autocorrelation": moments.autocorrelation,
        "switches": ranks.switches,
        "jarque_bera": normality.jarque_bera,
        "shapiro_wilk": normality.shapiro_wilk,
        "skew_kurtosis": moments.skew_kurtosis,
    }.items()
}


# These turn NaN in the data into NaN by themselves, so replicates need no search for it.
PASS_ON_NAN = [
    NAMED[name].function
    for name in ("mean", "std", "var", "min", "max", "range", "skew", "kurtosis", "dispersion")
]


def is_ours(statistic: Statistic) -> bool:
    """Whether the function is one of this package's: pure, batched and safe on threads."""
    inner = getattr(statistic.function, "func", statistic.function)
    return str(getattr(inner, "__module__", "")).startswith("pymc_ppp.")


def parse_statistics(statistics: Any, others: Iterable[str] = ()) -> dict[str, Statistic | str]:
    """Each row's label and its statistic. A name among ``others`` is passed on as it is."""
    if isinstance(statistics, Mapping):
        parsed = {str(label): parse_statistic(item, others) for label, item in statistics.items()}
    else:
        parsed = {}
        many = isinstance(statistics, Iterable) and not isinstance(statistics, str)
        for item in statistics if many else [statistics]:
            statistic = parse_statistic(item, others)
            label = base = statistic if isinstance(statistic, str) else statistic.label
            copies = 1
            while parsed.get(label, statistic) != statistic:
                label = f"{base}_{(copies := copies + 1)}"
            parsed[label] = statistic
    if not parsed:
        raise ValueError("statistics is empty. Name at least one, such as 'std'.")
    return parsed


def parse_statistic(item: Any, others: Iterable[str] = ()) -> Statistic | str:
    if isinstance(item, Statistic):
        return item
    if isinstance(item, str):
        if re.split(r"[\[@]", item)[0] in others:  # a check may say what it is against
            return item
        require_choice("statistic", item, [*NAMED, *others])
        return NAMED.get(item, item)
    if isinstance(item, Real) and not isinstance(item, bool | np.bool_):
        if not 0 <= (level := float(item)) <= 1:
            raise ValueError(f"A quantile must lie between 0 and 1, not {item!r}.")
        return Statistic(partial(ranks.quantile, level=level), name=f"q{level:g}")
    if callable(item):
        return Statistic(item)
    raise TypeError(
        f"A statistic is a name, a quantile, a function or a Statistic, not {type(item).__name__}."
    )
