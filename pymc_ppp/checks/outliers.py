"""One value that lies far out."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Finding, OneSided, Pivot, amount
from pymc_ppp.checks.patches import Shift
from pymc_ppp.checks.pivots import error_squares
from pymc_ppp.core.tails import TINY, Tails
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.results.evidence import Quantiles


@dataclass(frozen=True, eq=False)
class Outliers(OneSided):
    """Grubbs's statistic, read as the largest externally studentised residual."""

    name, topic = "outliers", "outliers"

    @property
    def share(self) -> float:
        source = self.source
        if source.counted:
            return float(source.kind == "continuous" and bool(source.design.covariates))
        return 0.8 if source.kind == "continuous" else 0.3

    def score(self, residuals: Residuals) -> Pivot:
        centred = residuals.errors - residuals.errors.mean(axis=1, keepdims=True)
        size = centred.shape[1]
        own = np.abs(centred).max(axis=1) ** 2 * size / (size - 1)
        rest = error_squares(np.vecdot(centred, centred), own, size - 1)
        value = np.sqrt(own * (size - 2) / rest)

        def tails() -> Tails:
            above = np.minimum(2 * size * special.stdtr(size - 2, -value), 1)  # Bonferroni's bound
            return Tails.continuous(1 - above, above)

        return Pivot(value, tails)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        source, z = self.source, residuals.errors.mean(axis=0)
        worst = int(np.abs(z - np.median(z)).argmax())
        label, others = source.label(worst), np.delete(residuals.errors, worst, axis=1)
        gaps = np.abs(residuals.errors[:, worst] - others.mean(axis=1))
        size = np.median(gaps / others.std(axis=1, ddof=1).clip(min=TINY))
        side = "above" if z[worst] > np.median(z) else "below"
        far = amount(size, " sd") if size < 1e6 else "far"  # the rest may not vary at all
        transformed = isinstance(residuals, LawResiduals) and not residuals.normal
        what = "an outlier's quantile residual" if transformed else "an outlier"
        fault = f"{what} lies {far} {side} the rest, at {label}"
        heavier = "a Student-t" if source.kind == "continuous" else "a heavier-tailed"
        cure = self.cure("outlier", f"look at its data, or try {heavier} likelihood")
        # Finding which value it is costs log n, beside its own parameter.
        patch = Shift(1.0 * (np.arange(source.size) == worst), 1 + np.log(source.size))
        # In the units of the rest: a scale that the outlier has widened would hide it.
        rest = others[0]
        studentised = (residuals.errors[0] - rest.mean()) / (rest.std() or 1)
        return Finding(fault, cure, Quantiles.of(source.noun, studentised, (worst, label)), patch)
