"""Calling a user's function on every stratum of a batch."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.arguments import Argument, Layout, parameters_of
from pymc_ppp.fit.strata import Bucket, Strata
from pymc_ppp.fit.values import Observed

Values = Mapping[Hashable, Array]


class Piece(NamedTuple):
    bucket: Bucket
    frame: Layout


def pieces_of(variable: Observed, strata: Strata, flat: bool = False) -> list[Piece]:
    """The strata by shape. They keep the data's reduced axes if each is a whole block of them."""
    data = variable.data
    axes = tuple(i for i, dim in enumerate(data.dims) if dim not in strata.sizes)
    shaped = None if flat or not axes else _blocks(variable, strata, axes)
    return [
        Piece(bucket, Layout(variable.present[bucket.places], None if shaped is None else axes))
        for bucket in shaped or strata.buckets
    ]


def _blocks(variable: Observed, strata: Strata, axes: tuple[int, ...]) -> list[Bucket] | None:
    if len(axes) == 1:
        return strata.buckets
    buckets = []
    for members, index in strata.buckets:
        along = np.unravel_index(variable.present[index], variable.data.shape)
        distinct = [1 + np.count_nonzero(np.diff(np.sort(along[axis])), axis=1) for axis in axes]
        shapes = np.transpose(distinct)
        if (shapes.prod(axis=1) != index.shape[1]).any():
            return None
        for shape in np.unique(shapes, axis=0):
            alike = (shapes == shape).all(axis=1)
            buckets.append(Bucket(members[alike], index[alike].reshape(-1, *shape)))
    return buckets


@dataclass(frozen=True)
class Caller:
    """From (draws, values) to (draws, strata, elements of the statistic)."""

    function: Callable[..., Any]
    label: str
    arguments: Sequence[Argument]
    strata: Strata
    pieces: Sequence[Piece]
    takes_axis: bool = False
    batched: bool = False

    def __call__(self, data: Array, values: Values) -> Array:
        parts = [self._piece(piece, data, values) for piece in self.pieces]
        if len({part.shape[2] for part in parts}) > 1:
            raise ValueError(f"The statistic {self.label!r} must return as many values each time.")
        if not self.strata.sizes:
            return parts[0]
        return self.strata.assemble([piece.bucket for piece in self.pieces], parts)

    def _piece(self, piece: Piece, data: Array, values: Values) -> Array:
        index, frame = piece.bucket.places, piece.frame
        sets = data.take(index, axis=1) if self.strata.sizes else data
        sets = sets.reshape(-1, *index.shape[1:])
        cut = frame.lined_up(self.arguments, values, len(data))
        axes = tuple(range(1 - sets.ndim, 0))
        axis = {"axis": axes if len(axes) > 1 else -1} if self.takes_axis else {}
        try:
            if self.batched:
                result = self._guarded(sets, {**cut, **axis})
            else:
                result = [
                    self._guarded(one, frame.single(self.arguments, cut, row, bool(axis)) | axis)
                    for row, one in enumerate(sets)
                ]
            if result is None or (isinstance(result, list) and result[0] is None):
                raise TypeError("it returned None, not a number")
            return np.asarray(result, dtype=float).reshape(len(data), len(index), -1)
        except Exception as error:
            raise ValueError(
                f"The statistic {self.label!r} failed with {type(error).__name__}: {error}"
            ) from error

    def _guarded(self, data: Array, keywords: dict[str, Any]) -> Any:
        """Lend the fit's arrays read-only, and copy them only for a function that writes."""
        try:
            return self.function(_locked(data), **{k: _locked(v) for k, v in keywords.items()})
        except ValueError:
            copies = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in keywords.items()}
            return self.function(data.copy(), **copies)


def _locked(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def caller_of(
    function: Callable[..., Any],
    label: str,
    arguments: Sequence[Argument],
    variable: Observed,
    strata: Strata,
    trial: tuple[Array, Values],
) -> Caller:
    """The fastest way to call the function that gives, on a trial, the draw-by-draw answer."""
    takes_axis = "axis" in parameters_of(function)
    each = Caller(function, label, arguments, strata, pieces_of(variable, strata), takes_axis)
    if not takes_axis:
        return each
    try:
        expected = each(*trial)
    except ValueError:  # it may take only a single axis
        each = replace(each, pieces=pieces_of(variable, strata, flat=True))
        expected = each(*trial)
    batched = replace(each, batched=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            got = batched(*trial)
    except ValueError:
        return each
    same = got.shape == expected.shape and np.allclose(got, expected, 1e-9, 0, equal_nan=True)
    return batched if same else each
