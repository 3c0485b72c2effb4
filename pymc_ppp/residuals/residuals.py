"""Quantile residuals at a batch of draws. Given θ, they are independent standard Normals."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import special

from pymc_ppp.core.memo import Memo
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.design.span import Span
from pymc_ppp.residuals.bins import Bins, bins_of

WIDE_RANGE = 30  # of a Normal's scale, or of other laws' positive fitted values
T = TypeVar("T")


def once(compute: Callable[[Any], T]) -> T:
    """A property that is computed once. ``cached_property`` would make threads take turns."""
    return property(lambda self: self.shared(compute, lambda: compute(self)))  # type: ignore[return-value]


class Residuals(Memo):
    """Arrays are (draws, values). ``location`` is the fitted values, if there are any."""

    def __init__(
        self, z: Array | None, rng: np.random.Generator, location: Array | None = None
    ) -> None:
        self._z, self.rng, self._location = z, rng, location
        super().__init__()

    @property
    def z(self) -> Array:
        assert self._z is not None
        return self._z

    @property
    def location(self) -> Array:
        return np.zeros((1, self.z.shape[1])) if self._location is None else self._location

    @property
    def has_location(self) -> bool:
        return self._location is not None

    @property
    def invalid(self) -> Array:
        """Whether each draw's parameters, or replicates, were invalid."""
        return np.isnan(self.z.min(axis=1))

    @property
    def uneven(self) -> bool:
        """Whether the scale varies so widely that no size in the data's units is typical."""
        return False

    @property
    def errors(self) -> Array:
        """What should be noise alone: z, unless z still holds the predictors' effects."""
        return self.z

    @once
    def sizes(self) -> Array:
        return sizes_of(self.errors)

    @once
    def fitted(self) -> Array:
        """Normal scores of the fitted values, which are the same under every link."""
        return normal_scores(self.location)

    def removed(self, span: Span) -> Array:
        return self.shared(span, lambda: span.removed(self.z))

    def redrawn(self, span: Span) -> Array:
        """z, with its part in the span drawn afresh: as Normal as before, and free of that part."""

        def redraw() -> Array:
            noise = self.rng.standard_normal(self.z.shape)
            return noise + span.removed(self.z - noise)

        return self.shared(("redrawn", span), redraw)

    def replicate(self) -> "Residuals":
        """The residuals of a replicate."""
        return Residuals(self.rng.standard_normal(self.z.shape), self.rng, self._location)

    def take(self, index: Array) -> "Residuals":
        """Those of some of the values."""
        return Residuals(self.z[:, index], self.rng, self.location[:, index])

    def deviations(self) -> tuple[Array, str]:
        """How far each value lies above what the model expects, and in what units."""
        return self.z.mean(axis=0), " sd"

    def intervals(self) -> tuple[Array, Array]:
        """The ends of the range from which each residual was drawn; equal, but for an atom."""
        return self.z, self.z


class LawResiduals(Residuals):
    """Those of the (1 or draws, values) ``y`` under a law that has tails."""

    has_location = True

    def __init__(
        self,
        law: Any,
        y: Array,
        rng: np.random.Generator,
        *,
        normal: bool = False,
        support_size: int | None = None,
    ) -> None:
        super().__init__(None, rng)
        self.law, self.y, self.normal, self.support_size = law, y, normal, support_size

    @once
    def z(self) -> Array:  # type: ignore[override]
        if self.normal:
            mean, variance = self.law.moments()
            return (self.y - mean) / np.sqrt(variance)
        return randomised(self.law.tails(self.y), self.rng)

    @once
    def location(self) -> Array:  # type: ignore[override]
        return self._wide(self.law.location())

    @once
    def moments(self) -> tuple[Array, Array]:
        mean, variance = self.law.moments()
        return self._wide(mean), self._wide(variance)

    @once
    def bins(self) -> Bins:
        return bins_of(self.law, self.y, self.support_size)

    @once
    def sensitivity(self) -> Array:
        """How far each standardised value moves with the linear predictor, under the usual link."""
        mean, variance = self.moments
        return np.sqrt(variance) if self.support_size else mean / np.sqrt(variance).clip(min=TINY)

    def chance(self, value: float) -> Array:
        """The mass of one value, which must be an atom."""
        return self._wide(np.exp(self.law.log_density(np.full((1, 1), float(value)))))

    def replicate(self) -> Residuals:
        y = self.law.simulate(self.rng)
        return LawResiduals(
            self.law, y, self.rng, normal=self.normal, support_size=self.support_size
        )

    def take(self, index: Array) -> Residuals:
        return _Part(self, index)

    @property
    def uneven(self) -> bool:
        scale = np.sqrt(self.moments[1]) if self.normal else self.location
        return not self.support_size and bool(0 < WIDE_RANGE * scale.min() < scale.max())

    def deviations(self) -> tuple[Array, str]:
        if self.uneven:
            return super().deviations()
        return (self.y - self.location).mean(axis=0), ""

    def intervals(self) -> tuple[Array, Array]:
        below, tie, above = self.law.tails(self.y)
        if not tie.ndim:
            return self.z, self.z
        return normal_quantile(below, above + tie), normal_quantile(below + tie, above)

    def _wide(self, array: Array) -> Array:
        return np.broadcast_to(array, (len(array), self.y.shape[1]))


class _Part(LawResiduals):
    """Some of the values. What needs the law is computed for all of them once, and then cut."""

    def __init__(self, whole: LawResiduals, index: Array) -> None:
        super().__init__(None, whole.y[:, index], whole.rng, support_size=whole.support_size)
        self.whole, self.index = whole, index

    z = property(lambda self: self.whole.z[:, self.index])
    location = property(lambda self: self.whole.location[:, self.index])
    moments = property(lambda self: [moment[:, self.index] for moment in self.whole.moments])  # type: ignore[assignment]
    bins = property(lambda self: Bins(*(array[..., self.index] for array in self.whole.bins)))  # type: ignore[assignment]

    def chance(self, value: float) -> Array:
        return self.whole.shared(value, lambda: self.whole.chance(value))[:, self.index]


def randomised(tails: Tails, rng: np.random.Generator) -> Array:
    """Φ⁻¹ of the distribution function, drawn afresh from within an atom."""
    below, tie, above = tails
    if tie.ndim:
        share = rng.random(np.broadcast_shapes(tie.shape, below.shape))
        below, above = below + share * tie, above + (1 - share) * tie
    return normal_quantile(below, above)


def normal_quantile(below: Array, above: Array) -> Array:
    """Φ⁻¹(below), from whichever tail keeps its digits."""
    return np.copysign(special.ndtri(np.maximum(np.minimum(below, above), TINY)), below - above)


def sizes_of(z: Array) -> Array:
    """|z| made standard Normal again."""
    return -special.ndtri(special.erfc(np.abs(z) * np.sqrt(0.5)).clip(TINY, 1 - 1e-16))


def normal_scores(values: Array) -> Array:
    """Equal values get equal scores: breaking ties by position could let the response in."""
    size = values.shape[1]
    order = np.argsort(values, axis=1)
    rises = np.diff(np.take_along_axis(values, order, axis=1), axis=1, prepend=-np.inf) > 0
    table = special.ndtri((np.arange(size) + 0.5) / size)
    ranked = np.broadcast_to(table, values.shape)
    if not rises.all():
        rises[:, 0] = True
        runs = np.cumsum(rises) - 1
        ranked = (np.bincount(runs, ranked.ravel()) / np.bincount(runs))[runs].reshape(values.shape)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, ranked, axis=1)
    return scores
