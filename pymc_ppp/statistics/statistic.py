"""A statistic, as users write one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pymc_ppp.core.options import require_choice


@dataclass(frozen=True)
class Statistic:
    """A function of one data set, with its distribution given the parameters if that is known.

    Parameters
    ----------
    function : callable
        Its first argument is the data, as float64. Further arguments with no default are looked
        up by name in the posterior, then in ``constant_data``. If it takes ``axis``, it is called
        on a batch of draws; otherwise draw by draw.
    null : callable, optional
        A function of posterior variables and constants that returns the statistic's SciPy
        distribution given them. It makes the tail estimator available.
    name : str, optional
        The row's label. By default, the function's name.
    on : {"data", "residuals"}
        With "residuals", the first argument is the quantile residuals at a draw, in the data's
        shape, and a replicate's are independent standard Normals. It needs a model.

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> import scipy.stats
    >>> def chi2(y, theta, sigma, axis=-1):
    ...     return (((y - theta) / sigma) ** 2).sum(axis)
    >>> ppp.Statistic(chi2, null=lambda: scipy.stats.chi2(8)).label
    'chi2'
    """

    function: Callable[..., Any]
    null: Callable[..., Any] | None = None
    name: str | None = None
    on: str = "data"

    def __post_init__(self) -> None:
        require_choice("on", self.on, ["data", "residuals"])
        if not callable(self.function):
            raise TypeError(f"A Statistic needs a function, not {self.function!r}.")
        if self.null is not None and not callable(self.null):
            raise TypeError("null must be a function, such as lambda: scipy.stats.chi2(8).")

    @property
    def label(self) -> str:
        inner = getattr(self.function, "func", self.function)  # see through functools.partial
        return self.name or getattr(inner, "__name__", "statistic").strip("<>")
