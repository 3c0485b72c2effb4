"""Rotating the draw out of a latent random walk or autoregression.

The data at time t give the path an error s·e. With B the filter that turns a path into its
innovations ξ, the draw cancels in ξ + BSe, whose covariance I + BS²B′ is banded.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Predictive
from pymc_ppp.models.latent import Autoregressive
from pymc_ppp.residuals.levels.rotation import Rotator
from pymc_ppp.residuals.levels.terms import Term
from pymc_ppp.residuals.residuals import Residuals, once

LEAST_INFORMATION = 1e-6  # a time with no data is seen with this much, through fresh noise


class SeriesResiduals(Residuals):
    """One-step-ahead errors of (draws, series, steps) values with this banded covariance."""

    def __init__(self, steps: Array, bands: Array, kept: Array, rng: np.random.Generator) -> None:
        super().__init__(None, rng)
        self.valid = np.isfinite(steps + bands.sum(axis=0)).all(axis=(1, 2))[:, None]
        self.kept, self.steps = kept, np.where(self.valid[..., None], steps, 0).ravel()
        plain = np.arange(len(bands)).reshape(-1, 1, 1, 1) == 0
        self.bands = np.where(self.valid[..., None], bands, plain).reshape(len(bands), -1)
        # The draws and series lie end to end, as the blocks of one banded matrix.
        self.root = linalg.cholesky_banded(self.bands, lower=True)

    @once
    def z(self) -> Array:  # type: ignore[override]
        return self._errors(self.steps)

    @once
    def smoothed(self) -> Array:
        """Each step given all the others, at order 1. They are standard Normal, and dependent."""
        diagonal, beside = self.bands
        backward = linalg.cholesky_banded([diagonal[::-1], np.roll(beside[::-1], -1)], lower=True)
        variance = self.root[0] ** 2 + backward[0, ::-1] ** 2 - diagonal
        return self._kept(linalg.cho_solve_banded((self.root, True), self.steps) * variance**0.5)

    def replicate(self) -> "SeriesResiduals":
        noise = self.rng.standard_normal(len(self.steps))
        steps = sum(np.roll(band * noise, gap) for gap, band in enumerate(self.root))
        shape = (len(self.valid), 1, -1)
        bands = self.bands.reshape(len(self.bands), *shape)
        return SeriesResiduals(np.reshape(steps, shape), bands, self.kept, self.rng)

    def trace(self, step: int) -> Array:
        """What a jump at one of the kept steps adds to the first draw's residuals."""
        jump = np.arange(len(self.steps)) == self.kept[step]
        return self._errors(jump.astype(float))[0]

    def _errors(self, steps: Array) -> Array:
        return self._kept(linalg.solve_banded((len(self.root) - 1, 0), self.root, steps))

    def _kept(self, values: Array) -> Array:
        return np.where(self.valid, values.reshape(len(self.valid), -1)[:, self.kept], np.nan)


@dataclass(frozen=True, eq=False)
class Series:
    """From a batch of draws to the residuals of a term that runs through time."""

    rotator: Rotator
    term: Term
    finer: list[Term]
    kept: Array  # among the steps, which leave out each series' first values

    @np.errstate(all="ignore")
    def __call__(self, predictive: Predictive) -> SeriesResiduals:
        rng, shape = predictive.batch.rng, (predictive.size, -1, self.term.cells.shape[-1])
        rotation, z = self.rotator.against(predictive, self.term, self.finer)
        information = rotation.sums(rotation.slopes)
        seen = information > LEAST_INFORMATION
        variances = 1 / np.maximum(information, LEAST_INFORMATION)
        noise = rng.standard_normal(seen.shape) * np.sqrt(variances)
        errors = np.where(seen, rotation.sums(z) * variances, noise).reshape(shape)
        own = self.rotator.own(predictive, self.term).reshape(shape)
        variances = variances.reshape(shape)
        if self.term.summed is not None:  # the path starts at 0, with no error
            own, errors, variances = np.pad([own, errors, variances], [(0, 0)] * 3 + [(1, 0)])
        weights = self._filter(predictive)
        order, length = len(weights) - 1, own.shape[-1]
        lagged = [slice(order - lag, length - lag) for lag in range(order + 1)]
        filtered = (weights[lag] * errors[..., lagged[lag]] for lag in range(order + 1))
        steps = own[..., order:] + sum(filtered)
        bands = np.zeros((order + 1, *steps.shape))
        bands[0] = 1
        for gap, band in enumerate(bands):
            for lag in range(order + 1 - gap):
                band += weights[lag] * weights[lag + gap] * variances[..., lagged[lag]]
            band[..., band.shape[-1] - gap :] = 0
        return SeriesResiduals(steps, bands, self.kept, rng)

    def _filter(self, predictive: Predictive) -> Array:
        """The path's weights in an innovation, as (lags from 0, draws, series, 1)."""
        prior = self.rotator.hierarchy.prior(predictive, self.term.variable)
        if not isinstance(prior, Autoregressive):
            return np.array([1.0, -1.0])
        *series, length = self.term.shape
        order = prior.lags.shape[-1]
        lags = np.broadcast_to(prior.lags, (predictive.size, *series, order))
        own = self.term.cells[..., 0].ravel() // length
        lags = np.moveaxis(lags.reshape(predictive.size, -1, order)[:, own], -1, 0)
        return np.concatenate([np.ones_like(lags[:1]), -lags])[..., None]
