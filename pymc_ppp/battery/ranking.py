"""The failed checks, explained and in order: causes by their gain, each with its symptoms."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_ppp.checks.check import Check, Finding
from pymc_ppp.checks.moments import has_free_scale
from pymc_ppp.checks.patches import Intervals, Patch, Shift
from pymc_ppp.residuals.residuals import Residuals

MOST_CAUSES = 6  # of one source; further faults are not searched for symptoms
# A gain has vanished if it is within the noise of an elpd difference, or has mostly gone.
NOISE, REMNANT = 3.0, 0.2
LEAST_GAIN = 0.5  # no failed check is worth nothing, so a patch that gains less misses its fault


class Diagnosis(NamedTuple):
    finding: Finding
    gain: float
    """NaN if it is not known: there is no patch, or the patch cannot measure the fault."""
    distance: float
    """Of the statistic from the replicates', in their sds. It orders findings that have no gain."""
    explained_by: Check | None = None


@np.errstate(all="ignore")
def diagnoses(failed: Mapping[Check, xr.Dataset], residuals: Residuals) -> dict[Check, Diagnosis]:
    """Of one source's failed checks, each given with its row of the results."""
    found = {}
    for check, row in failed.items():
        too_large = check.upper == 1 or bool(row["p"] < row["p_lower"])
        replicated = row["replicated"].values
        replicated = replicated[np.isfinite(replicated)]
        distance = (
            abs(row["observed"].item() - replicated.mean()) / replicated.std()
            if len(replicated)
            else 0
        )
        found[check] = Diagnosis(
            _proportional(check.explain(residuals, too_large), residuals),
            np.nan,
            float(np.nan_to_num(distance)),
        )
    source = next(iter(failed)).source
    patches = {check: patch for check in found if (patch := found[check].finding.patch)}
    if source.counted or not patches:
        return found
    low, high = residuals.intervals()
    free_scale = source.kind == "continuous" and has_free_scale(residuals)
    intervals = Intervals.of(low[0], high[0], free_scale=free_scale)
    fits = {check: patch.fit(intervals) for check, patch in patches.items()}
    alone = {check: max(np.nan_to_num(gain), 0) for check, (gain, _) in fits.items()}
    found |= {check: found[check]._replace(gain=gain) for check, gain in alone.items()}
    # A patch takes the values for independent. Where they are not, its gain is no measure of the
    # fault, though it can tell the symptoms among those faults that it sees.
    marginal = getattr(residuals, "marginal", False)
    fits = {check: fit for check, fit in fits.items() if alone[check] >= LEAST_GAIN or not marginal}
    for _ in range(MOST_CAUSES):
        if not fits:
            break
        cause = _cause(fits, patches)
        intervals = fits.pop(cause)[1]
        for check in list(fits):
            gain, _ = fits[check] = patches[check].fit(intervals)
            if _remains(gain, alone[check]):
                found[check] = found[check]._replace(gain=gain)
            else:
                found[check] = found[check]._replace(gain=alone[check], explained_by=cause)
                del fits[check]
    return {
        check: own._replace(gain=np.nan) if marginal or own.gain < LEAST_GAIN else own
        for check, own in found.items()
    }


def _proportional(finding: Finding, residuals: Residuals) -> Finding:
    """A pattern in the residuals is one in proportion to the scale, which a plain term misses."""
    if (
        isinstance(finding.patch, Shift)
        and getattr(residuals, "normal", False)
        and residuals.uneven
    ):
        return finding._replace(
            cure=f"take the log of the response, whose scale varies widely; then {finding.cure}"
        )
    return finding


def across_parts(found: Mapping[Check, Diagnosis]) -> dict[Check, Diagnosis]:
    """A fault in one part of a vector shows in the others too, under the same check."""
    causes = [check for check in found if found[check].explained_by is None]
    leaders: dict[tuple[str, str, str | None], Check] = {}
    folded: dict[Check, Check] = {}
    for check in sorted(causes, key=lambda check: -np.nan_to_num(found[check].gain)):
        leader = leaders.setdefault((check.source.name, check.name, check.against), check)
        folded |= {} if leader is check else {check: leader}
    return {
        check: own._replace(explained_by=folded.get(own.explained_by or check, own.explained_by))
        for check, own in found.items()
    }


def _remains(gain: float, alone: float) -> bool:
    return gain > max(NOISE, REMNANT * alone)


def _cause(fits: Mapping[Check, tuple[float, Intervals]], patches: Mapping[Check, Patch]) -> Check:
    """The check with the largest gain; or a sharp one that leaves it nothing, if it is omnibus."""
    first, *rest = sorted(fits, key=lambda check: -np.nan_to_num(fits[check][0]))
    sharp = next((check for check in rest if not check.omnibus), None)
    if not first.omnibus or sharp is None:
        return first
    left = patches[first].fit(fits[sharp][1])[0]
    return first if _remains(left, fits[first][0] / 2) else sharp


def precedence(diagnosis: Diagnosis | None, p: float) -> tuple[int, float, float, float]:
    """Sorts causes by gain, then their symptoms, then the checks that passed, by p-value."""
    if diagnosis is None:
        return 2, 0, p, 0
    symptom = diagnosis.explained_by is not None
    return int(symptom), -np.nan_to_num(diagnosis.gain), p, -diagnosis.distance
