"""A user's function of the parameters that returns a SciPy distribution."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.distributions.family import Kind
from pymc_ppp.fit.arguments import Argument, Layout, look_up, required_names
from pymc_ppp.fit.batch import probe
from pymc_ppp.fit.draws import pair
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Likelihood

# SciPy's two generations of distributions name their methods differently.
SYNONYMS = {"sf": ("sf", "ccdf"), "var": ("var", "variance"), "log": ("logpmf", "logpdf")}


def _method(distribution: Any, name: str) -> Callable[..., Any]:
    found = [it for it in SYNONYMS.get(name, (name,)) if hasattr(distribution, it)]
    return getattr(distribution, found[0])


def _is_discrete(distribution: Any) -> bool:
    return hasattr(distribution, "pmf") and bool(np.any(distribution.pmf(distribution.median())))


@dataclass(frozen=True)
class ScipyLaw:
    """One distribution that spans the rows, or one for each row."""

    distributions: Sequence[Any]
    shape: tuple[int, ...]  # rows, then the data's axes
    discrete: bool = False
    event_ndim: int = 0

    def _call(self, name: str, *y: Array) -> Array:
        ndim = len(self.shape)
        if len(self.distributions) == 1 and not self.event_ndim:
            result = np.asarray(_method(self.distributions[0], name)(*y), dtype=float)
            return result.reshape((1,) * (ndim - result.ndim) + result.shape)
        by_row = [np.moveaxis(values, -ndim, 0) for values in y]
        rows = [
            np.asarray(_method(it, name)(*(values[i % len(values)] for values in by_row)), float)
            for i, it in enumerate(self.distributions)
        ]
        axes = ndim - 1 - self.event_ndim
        rows = [row.reshape((1,) * (axes - row.ndim) + row.shape) for row in rows]
        return np.stack(rows, axis=-axes - 1)

    def simulate(self, rng: np.random.Generator) -> Array:
        if len(self.distributions) == 1 and not self.event_ndim:
            return _draw(self.distributions[0], self.shape, rng)
        size = self.shape[1 : len(self.shape) - self.event_ndim]
        rows = [_draw(distribution, size, rng) for distribution in self.distributions]
        return np.reshape(rows, self.shape)

    def tails(self, y: Array) -> Tails:
        if not self.discrete:
            return Tails.continuous(self._call("cdf", y), self._call("sf", y))
        return Tails(
            self._call("cdf", np.ceil(y) - 1), self._call("pmf", y), self._call("sf", np.floor(y))
        )

    def cdf(self, y: Array) -> Array:
        return self._call("cdf", np.floor(y) if self.discrete else y)

    def log_density(self, y: Array) -> Array:
        return self._call("log" if self.discrete or self.event_ndim else "logpdf", y)

    def moments(self) -> tuple[Array, Array]:
        return self._call("mean"), self._call("var")

    def location(self) -> Array:
        mean = self._call("mean")
        return mean if np.isfinite(mean).all() else self._call("median")


def _draw(distribution: Any, size: tuple[int, ...], rng: np.random.Generator) -> Array:
    if not hasattr(distribution, "rvs"):
        return distribution.icdf(rng.random(size))
    try:
        return distribution.rvs(size=size or 1, random_state=rng).reshape(*size, -1).squeeze(-1)
    except ValueError:  # a vector's own axis, or invalid parameters, which ppf turns into NaN
        if hasattr(distribution, "ppf"):
            return distribution.ppf(rng.random(size))
        return distribution.rvs(size=size or 1, random_state=rng)


@dataclass(frozen=True)
class ScipyFunction:
    """A function written for one draw, and called on a batch where that gives the same answer."""

    function: Callable[..., Any]
    owner: str
    arguments: Sequence[Argument]
    frame: Layout
    shape: tuple[int, ...]
    batched: bool = False
    discrete: bool = False
    event_ndim: int = 0

    def __call__(self, values: Mapping[Hashable, Array], draws: int) -> ScipyLaw:
        cut = self.frame.lined_up(self.arguments, values, draws)
        rows = draws * len(self.frame.places)
        calls = (
            [cut]
            if self.batched and cut
            else (self.frame.single(self.arguments, cut, row) for row in range(rows))
        )
        try:
            made = [self.function(**it) for it in calls] if cut else [self.function()]
        except Exception as error:
            raise ValueError(
                f"{self.owner} raised {error!r}. It should take one draw of posterior variables, "
                "and return a SciPy distribution."
            ) from error
        made = made * rows if self.event_ndim and not cut else made
        return ScipyLaw(made, (rows, *self.shape), self.discrete, self.event_ndim)

    def studied(self, values: Mapping[Hashable, Array], draws: int, y: Array) -> "ScipyFunction":
        """This function with its traits filled in, from a few draws and (rows, *shape) values."""
        first = self(values, draws).distributions[0]
        frozen = not callable(first) and (hasattr(first, "rvs") or hasattr(first, "icdf"))
        if not frozen:
            raise TypeError(
                f"{self.owner} must return a SciPy distribution with its parameters, such as "
                f"scipy.stats.norm(mu, sigma), not a {type(first).__name__}."
            )
        if not hasattr(first, "median"):
            return replace(self, event_ndim=1)
        each = replace(self, discrete=_is_discrete(first))
        found = np.shape(first.median())
        pairs = zip(found[::-1], self.shape[::-1], strict=False)
        if len(found) > len(self.shape) or any(a not in (1, b) for a, b in pairs):
            raise ValueError(
                f"{self.owner} gives a distribution of shape {found}, for values of shape "
                f"{self.shape}. Return one that broadcasts to them."
            )
        batched = replace(each, batched=True)
        expected = np.broadcast_to(each(values, draws).cdf(y), y.shape)
        try:
            got = np.broadcast_to(batched(values, draws).cdf(y), y.shape)
        except (ValueError, TypeError, IndexError):
            return each
        return batched if np.allclose(got, expected, 1e-9, 0, equal_nan=True) else each


def probe_size(*shapes: Sequence[int]) -> int:
    """A number of draws that is no axis's length, so that nothing broadcasts by accident."""
    return min({3, 5, 7, 11, 13} - {size for shape in shapes for size in shape}, default=17)


def scipy_likelihood(function: Callable[..., Any], fit: Fit, name: str) -> Likelihood:
    data, owner = fit.observed[name], f"The model of {name!r}"
    arguments, inputs = look_up(required_names(function), owner, fit, data)
    cells = np.arange(data.size).reshape(data.shape)
    frame = Layout(cells[None], tuple(range(data.ndim)))
    count = probe_size(data.shape, *(argument.own_shape for argument in arguments))
    values: Mapping[Hashable, Array] = {}
    if inputs:
        draws, stored = pair(list(inputs.values()), fit.sample_dims, None)
        values = probe(draws, dict(zip(inputs, stored, strict=True)), count).values
    y = np.broadcast_to(data.values.astype(float), (count, *data.shape))
    studied = ScipyFunction(function, owner, arguments, frame, data.shape).studied(values, count, y)
    law = studied(values, count)
    first = law.distributions[0]
    family = getattr(getattr(first, "dist", None), "name", type(first).__name__)
    scalar = not studied.event_ndim
    support_size = _levels(law) if studied.discrete else None
    drawn = [argument for argument in arguments if argument.constant is None]
    return Likelihood(
        parameters={argument.name: inputs[argument.key] for argument in drawn},
        given=partial(_given, studied),
        shape=data.shape,
        positions=cells,
        kind=_kind(studied, family, support_size),
        family=family,
        has_tails=scalar,
        has_density=True,
        threads=False,
        has_moments=scalar and all(np.isfinite(moment).all() for moment in law.moments()),
        normal=family in ("norm", "Normal"),
        support_size=support_size,
        event_ndim=studied.event_ndim,
        predictors=_predictors(frame, arguments),
    )


def _given(function: ScipyFunction, values: Mapping[str, Array], draws: int) -> ScipyLaw:
    keyed = {it.key: values[it.name] for it in function.arguments if it.constant is None}
    return function(keyed, draws)


def _levels(law: ScipyLaw) -> int | None:
    lows, highs = zip(*(it.support() for it in law.distributions), strict=True)
    high = np.broadcast_to(np.array(highs, float), (len(highs), *np.shape(highs[0])))
    by_draw = high[0] if len(highs) == 1 and high.ndim > len(law.shape) else high
    fixed = (by_draw == by_draw[:1]).all()  # a support that moves with θ has no known end
    return int(high.max()) + 1 if fixed and np.isfinite(high).all() and np.min(lows) >= 0 else None


def _kind(function: ScipyFunction, family: str, support_size: int | None) -> Kind:
    if function.event_ndim:
        return "joint"
    if function.discrete:
        return "binary" if support_size == 2 else "count"
    return "circular" if family == "vonmises" else "continuous"


def _predictors(frame: Layout, arguments: Sequence[Argument]) -> dict[str, Array]:
    """The real-valued constants that the function takes; whole-number types may be indices."""
    usable = [
        it
        for it in arguments
        if it.constant is not None and it.constant.dtype.kind == "f" and any(it.shared)
    ]
    predictors = {}
    for argument in usable:
        array = frame.lined_up([argument], {}, 1)[argument.name][0]
        for column in np.ndindex(argument.own_shape):
            label = f"{argument.name}{list(column)}" if column else argument.name
            predictors[label] = array[(..., *column)]
    return predictors
