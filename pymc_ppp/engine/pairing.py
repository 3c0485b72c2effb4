"""Whether stored replicates belong to the draws whose labels they bear."""

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.draws import Draws, Stored, pair
from pymc_ppp.fit.source import Fit

MOST_VALUES = 2**21  # of an array that are read; the evidence needs only a few hundred draws
MOST_DRAWS = 1000
MOST_COLUMNS = 50  # of an array
CERTAIN = 5.0  # standard errors; chance gives as much about once in 2 million correlations


def with_true_labels(replicates: xr.DataArray, fit: Fit) -> xr.DataArray:
    """The replicates; without their draws' labels, if those may have been given afresh.

    Replicates of some of the draws, numbered from 0, may be of the first draws or of any others.
    Their labels stand only if they are seen to move with the draws that have those labels.
    """
    dim, parameters = fit.sample_dims[-1], fit.parameters
    if fit.held_out or dim not in replicates.indexes or dim not in parameters.indexes:
        return replicates
    labels = replicates.indexes[dim]
    is_numbered = labels.equals(pd.RangeIndex(len(labels)))
    if not is_numbered or parameters.indexes[dim].isin(labels).all():
        return replicates
    if _move_together(replicates, fit):
        return replicates
    return replicates.drop_vars(dim)  # they then serve only statistics of the data alone


def _move_together(replicates: xr.DataArray, fit: Fit) -> bool:
    """Whether the replicates' mean, spread or values correlate with any parameter."""
    drawn = [x for x in fit.parameters.values() if set(fit.sample_dims) <= set(x.dims)]
    arrays = [replicates, *(x for x in drawn if x.dtype.kind in "biuf")]
    try:
        draws, stored = pair(arrays, fit.sample_dims, None)
    except ValueError:  # a statistic that needs them paired will say why they cannot be
        return True
    widest = max(array.width for array in stored)
    count = min(MOST_DRAWS, max(MOST_VALUES // widest, MOST_DRAWS // 10))
    own, *others = (_steps(array, draws, count) for array in stored)
    if not others or len(own) < 2:
        return False
    correlations = own.T @ np.hstack(others) / len(own)
    # Neighbouring steps share a draw, which makes a correlation's variance 1.5 times as large.
    return bool(np.abs(correlations).max() * np.sqrt(len(own) / 1.5) > CERTAIN)


@np.errstate(all="ignore")
def _steps(stored: Stored, draws: Draws, count: int) -> Array:
    """Standardised ranks of the changes from draw to draw, which a chain's drift does not enter."""
    visits, changes = np.arange(draws.thinned(count).length), []
    for chain in range(draws.chains):
        values = np.asarray(stored.rows(chain, visits), float).reshape(len(visits), -1)
        whole = [values.mean(axis=1), values.std(axis=1)]
        changes.append(np.diff(np.column_stack([*whole, values[:, :MOST_COLUMNS]]), axis=0))
    ranks = pd.DataFrame(np.concatenate(changes)).rank()
    return ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
