"""Checking a law that was read from a graph against the log density that PyMC derives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import CustomSymbolicDistRV, operation
from pymc_ppp.models.pymc.alignment import NotTheFits
from pymc_ppp.models.pymc.graph.compiled import PYTHON_MODE, Compiled, each_draw, has_loop
from pymc_ppp.models.pymc.graph.conditional import Conditional
from pymc_ppp.models.pymc.graph.program import Program, as_written, by_pytensor, inlined, rewritten
from pymc_ppp.models.pymc.graph.steps import Steps
from pymc_ppp.models.pymc.law import ConditionalLaw
from pymc_ppp.models.pymc.parsing.fallback import fallback
from pymc_ppp.models.pymc.parsing.families import read
from pymc_ppp.models.pymc.parsing.graph_law import derived
from pymc_ppp.models.pymc.parsing.specification import LawParameters, LawSpec

TOLERANCE = 0.01  # in the log density of one value, which no check could see
RELATIVE_TOLERANCE = 1e-4
ROUNDING = 1e-13  # of a probability that PyMC finds by subtraction
CANCELLATION = 200  # PyMC subtracts terms that may be this many times a parameter
MOST_IN_PYTHON = 2000  # elements of one array; PyTensor's Python mode takes microseconds for each


class Reading(NamedTuple):
    """A law as read from a graph."""

    spec: LawSpec
    given: ConditionalLaw
    wanted: LawParameters
    first: list[Array]  # the values of the wanted variables at the first draw
    caveats: tuple[Caveat, ...] = ()


def verified_reading(
    name: str, conditional: Conditional, y: Array, sample_dims: tuple[str, ...]
) -> Reading:
    """Our reading if its log density of the data is PyMC's; or else PyMC's own functions."""
    rv, inputs, draws = conditional.rv, conditional.inputs, conditional.end_draws(sample_dims)
    filled = np.where(np.isnan(y), np.nanmax(y, initial=-np.inf), y)
    wanted = LawParameters(inputs, conditional.first_draw, y.shape, filled)
    ours = _reading(name, conditional, read(rv, wanted), wanted)
    spec = ours.spec
    if not spec.has_density or _is_pymcs(ours, rv, draws, filled):
        return ours
    has_dist = isinstance(rv.owner.op, CustomSymbolicDistRV)
    if has_dist and _is_pymcs(ours, inlined(rv.owner)[rv.index], draws, filled):
        text = f"the replicates of {name!r} follow its dist, which its logp does not"
        return ours._replace(caveats=(Caveat("likelihood", "unproven", text),))
    afresh = LawParameters(inputs, conditional.first_draw, y.shape, filled, by_pytensor)
    own = fallback(rv, afresh)
    if own.event_ndim == spec.event_ndim:
        own = replace(own, kind=spec.kind, support_size=spec.support_size, censoring=spec.censoring)
    return _reading(name, conditional, own, afresh)._replace(wanted=wanted)


def _reading(name: str, conditional: Conditional, spec: LawSpec, wanted: LawParameters) -> Reading:
    program, shape = Program(conditional.inputs, wanted.variables), wanted.shape
    first = program(conditional.first_draw)
    for found in (first[place].shape[1 : len(shape) + 1] for place in wanted.aligned):
        if any(size not in (1, full) for size, full in zip(found, shape, strict=True)):
            raise NotTheFits(f"it gives {name!r} the shape {found}, and the fit's is {shape}")
    given = ConditionalLaw(list(conditional.parameters), program, spec.build, shape)
    return Reading(spec, given, wanted, first)


def _is_pymcs(reading: Reading, rv: Variable, draws: Sequence[Array], y: Array) -> bool:
    """Whether a reading gives PyMC's log density of ``y``, where there is one to compare."""
    inputs, value = reading.wanted.inputs, pt.tensor(dtype=rv.dtype, shape=y.shape)
    graph = derived(pm.logp, rv, value)
    if graph is None or has_loop([graph]):  # which would need a compiler
        return True

    def ours_at(draw: int) -> Array:  # one at a time, as each may hold a large matrix
        values = zip(reading.given.names, (x[[draw % len(x)]] for x in draws), strict=True)
        return reading.given(dict(values), 1).log_density(y[None])

    ours = np.concatenate([ours_at(draw) for draw in range(max(map(len, draws), default=1))])
    largest = max((abs(x[np.isfinite(x)]).max(initial=0) for x in reading.first), default=0)
    precision = "float32" if any(x.dtype == "float32" for x in (rv, *inputs)) else "float64"
    tolerance = TOLERANCE + CANCELLATION * float(largest) * float(np.finfo(precision).eps)
    joint = reading.spec.event_ndim > 0
    # Rewriting takes most of the time, and changes nothing unless some number overflows.
    if not any(map(_overflows_easily, ancestors([graph]))):
        theirs = _at_draws([value, *inputs], as_written([graph]), y, draws)
        if np.isfinite(theirs).all() and _agree(ours, theirs, tolerance, joint=joint):
            return True
    theirs = _at_draws(*rewritten([value, *inputs], [graph]), y, draws)
    return _agree(ours, theirs, tolerance, joint=joint)


def _overflows_easily(x: Variable) -> bool:
    """Such as a sum of Booleans, which is 1 or 2 by what the rewrites make of its context."""
    is_arithmetic = operation(x) in ("Add", "Sub") or (operation(x) == "Mul" and x.dtype != "bool")
    return is_arithmetic and np.dtype(x.dtype).itemsize < 4 and not all(x.type.broadcastable)


def _at_draws(
    inputs: Sequence[Variable], outputs: Sequence[Variable], y: Array, draws: Sequence[Array]
) -> Array:
    """By PyTensor's Python mode, which owes nothing to our operations, unless that is slow."""
    sizes = (math.prod(filter(None, getattr(x.type, "shape", ()))) for x in ancestors(outputs))
    is_small = max(sizes) <= MOST_IN_PYTHON
    run = Compiled(inputs, outputs, PYTHON_MODE) if is_small else Steps(inputs, outputs)

    def one(*draw: Array) -> list[Array]:  # a draw at a time, as one may hold a large matrix
        return [run([x[None] for x in (y, *draw)])[0][0]]

    try:
        return each_draw(one, max(map(len, draws), default=1), draws)[0]
    except ValueError:  # both draws are invalid
        return np.full(1, np.nan)


@np.errstate(all="ignore")
def _agree(ours: Array, theirs: Array, tolerance: float, *, joint: bool) -> bool:
    """Whether two ``(draws, ...)`` log densities are the same, up to constants that PyMC drops.

    Where PyMC's is not finite, it has overflowed or the value is impossible: that shows nothing.
    """
    ndim = min(ours.ndim, theirs.ndim)
    summed = (x.sum(axis=tuple(range(ndim, x.ndim))) for x in (ours, theirs))
    ours, theirs = np.broadcast_arrays(*summed)
    telling = np.isfinite(theirs) & (ours != np.inf)
    telling &= ~((ours == -np.inf) | ~telling).all(axis=0)  # outside the support, unnoticed by PyMC
    gap = np.where(telling, ours - theirs, 0)
    allowed = tolerance + RELATIVE_TOLERANCE * abs(theirs)
    is_rounding = (not joint) & (abs(np.exp(ours) - np.exp(theirs)) < ROUNDING)
    if (~telling | is_rounding | (abs(gap) <= allowed)).all():
        return True
    both = telling.all(axis=0)
    drift, change = (abs(x[0] - x[-1])[both].max(initial=0) for x in (gap, theirs))
    return bool(drift <= RELATIVE_TOLERANCE * change and (joint or change > 0))
