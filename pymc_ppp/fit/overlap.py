"""Telling held-out rows from the rows that were fitted."""

import numpy as np
import pandas as pd
from scipy import special

from pymc_ppp.core.tails import Array

CHANCE = 1e-6  # of refusing rows that are new
SHORTEST_RUN = 20


def are_training_rows(training: Array, new: Array) -> bool:
    """Of (rows, columns) tables that begin with the response: more repeats than chance gives.

    New rows may repeat the predictors, and a coarse response often repeats. So some repeated
    responses count only if the training rows seldom repeat each other's.
    """
    old_rows, new_rows = (_keys(table) for table in (training, new))
    old, own = _keys(training[:, :1]), _keys(new[:, :1])
    if len(np.unique(old)) < 2:
        return False
    telling = len(old) == len(own) or len(old) >= SHORTEST_RUN or not _repeats(old)
    if telling and any(np.array_equal(run, old) for run in (own[: len(old)], own[-len(old) :])):
        return True
    repeated = np.isin(new_rows, old_rows)
    if repeated.all() and _repeat_rate(old_rows) ** len(np.unique(new_rows)) < CHANCE:
        return True
    # The rate is itself estimated, from as few as a handful of rows.
    rate = special.betaincinv(1 + _repeats(old), len(old) - _repeats(old) + 1e-9, 0.999)
    return bool(special.bdtrc(len(np.unique(new_rows[repeated])) - 1, len(own), rate) < CHANCE)


def _keys(table: Array) -> Array:
    """In single precision, which a fit may have been stored in."""
    with np.errstate(over="ignore"):
        single = (table + 0.0).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(single), index=False).to_numpy()


def _repeats(keys: Array) -> int:
    return int(pd.Series(keys).duplicated(keep=False).sum())


def _repeat_rate(keys: Array) -> float:
    """The chance that one more row would equal one of these."""
    return (_repeats(keys) + 1) / (len(keys) + 1)
