"""One draw from the middle of the posterior, at which a statistic becomes the data's alone."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.engine.discrepancy import Discrepancy, Score
from pymc_ppp.engine.response import Inputs, Predictive, Response

CANDIDATES = 32


def central_draw(response: Response, extra: Inputs) -> Predictive:
    """The nearest to the median among a few, with each variable counted once."""
    some = response.spread(CANDIDATES, extra, 0)
    distance = np.zeros(some.size)
    for values in some.batch.values.values():
        flat = values.reshape(some.size, -1).astype(float)
        scores = (flat - np.median(flat, axis=0)) / flat.std(axis=0).clip(min=TINY)
        distance += np.nan_to_num((scores**2).mean(axis=1), nan=np.inf)
    return Predictive(some.replicator, some.batch.subset(np.argmin(distance, keepdims=True)))


def at_central_draw(discrepancy: Discrepancy, response: Response) -> Discrepancy:
    """A counted statistic whose parameters are held. Each replicate still has its own draw."""
    values = central_draw(response, discrepancy.inputs).batch.values
    return replace(discrepancy, read=partial(_held, discrepancy.read, values), parametric=False)


def _held(
    read: Callable[[Predictive], Score], values: Mapping[Hashable, Array], predictive: Predictive
) -> Score:
    fixed = {key: np.repeat(value, predictive.size, axis=0) for key, value in values.items()}
    held = Predictive(predictive.replicator, replace(predictive.batch, values=fixed))
    held.shared("replicates", lambda: predictive.replicates)
    return read(held)
