"""A response's rows as units, with what the model's predictors leave of its values."""

from functools import cached_property

import numpy as np

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.design import Design, is_nested, standardised
from pymc_ppp.design.span import Span, group_sums

SWEEPS = 3  # rounds of taking out each grouping's means, which settles all but very uneven designs


class Panel:
    """The values ``y`` of a design's rows, divided into ``units``. Rows with none form one more.

    ``name`` is that of the units' grouping, if they have one.
    """

    def __init__(self, design: Design, units: Array, y: Array, name: str | None = None) -> None:
        self.design, self.values, self.name = design, y, name
        self.units = units - units.min()
        self.sizes = np.bincount(self.units)

    @cached_property
    def y(self) -> Array:
        """The values, free of units, with gaps at their mean."""
        return standardised(self.values)

    def means(self, values: Array) -> Array:
        """From (columns, rows) to (columns, units)."""
        return group_sums(values, self.units, len(self.sizes)) / self.sizes.clip(min=1)

    def within(self, values: Array) -> Array:
        """Each of the (columns, rows) values less its unit's mean."""
        return values - self.means(values)[:, self.units]

    @cached_property
    def span(self) -> Span:
        return Span(self.design.size, self.design.span_with(None).basis, self.units)

    @cached_property
    def adjusted(self) -> Array:
        """The values less what other groupings add within the units, such as the items' effects."""
        y, groupings = self.y[None], self.design.groupings.values()
        others = [
            Panel(self.design, codes, self.values)
            for codes, labels in groupings
            if 2 * len(labels) <= self.design.size and not is_nested(self.units, codes)
        ]
        for other in others * SWEEPS:
            y = y - other.means(self.within(y))[:, other.units]
        return y[0]

    @cached_property
    def noise(self) -> Array:
        """The residuals of a least-squares line with an intercept for each unit.

        The units' own effects must go. Otherwise, effects that follow a unit's mean predictor
        would make the response foretell that predictor, and pass for feedback.
        """
        return self.span.removed(self.adjusted[None])[0]

    @cached_property
    def noise_size(self) -> Array:
        """The noise's square, less what its own row's predictors and their units' means explain."""
        span = Span(self.design.size, [*self.design.span_with(None).basis, *self.span.basis])
        return span.removed(self.noise[None] ** 2)[0]


def score(values: Array, weights: Array) -> Array:
    """The z-score of each row of weights times the values.

    It is scaled by its own terms, so neither an outlier nor uneven spreads can make it large.
    """
    return weights @ values / np.sqrt(weights**2 @ values**2 + TINY)


def correlation_scores(columns: Array, values: Array) -> Array:
    """The t statistic of each of the (columns, units) rows' correlation with the values."""
    columns, values = columns - columns.mean(axis=1, keepdims=True), values - values.mean()
    squared = (columns @ values) ** 2 / (np.vecdot(columns, columns) * (values @ values) + TINY)
    return np.sqrt(squared * (len(values) - 2) / np.maximum(1 - squared, 1e-12))
