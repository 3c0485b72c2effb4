"""Likelihoods whose distribution functions are costly."""

import numpy as np

import pymc_ppp as ppp
from benchmarks.harness import Row, cpu_seconds, seconds
from benchmarks.models import loo_pit, regression, replicates

EXTREMES = ["min", "max", "mean"]


def extreme_rows(draws=4000, size=6000):
    for family in ("Gamma", "Gamma, one sd", "Student-t", "Student-t, free ν"):
        yield _extreme_row(family, draws, size)


def _extreme_row(family, draws, size):
    model, fit, y = regression(family, draws, size)

    def by_hand():
        drawn = replicates(model, fit).values
        functions = [getattr(np, name) for name in EXTREMES]
        return [np.mean(function(drawn, axis=-1) >= function(y)) for function in functions]

    def ours():
        return ppp.pvalue(fit, EXTREMES, model=model, progressbar=False)

    by_hand()  # PyMC compiles on its first call
    result = ours()
    counting = np.sqrt(result.p["y"] * (1 - result.p["y"]) / draws)
    note = "error ÷ counting's: " + ", ".join(f"{x:.2f}" for x in (result.mcse["y"] / counting))
    job, shape = f"`pvalue` of min, max and mean, {family}", f"{draws:,} × {size:,}"
    return Row(job, shape, seconds(ours), seconds(by_hand), "replicates, NumPy", 2, note)


def count_rows(draws=600):
    for family in ("Binomial", "negative binomial"):
        for size in (150, 450):
            yield _count_row(family, draws, size)


def _count_row(family, draws, size):
    model, fit, _ = regression(family, draws, size)
    ours = cpu_seconds(lambda: ppp.check(fit, model=model, progressbar=False), budget=3)
    loo_pit(model, fit)
    peer = cpu_seconds(lambda: loo_pit(model, fit), budget=3)
    return Row(f"`check`, {family}", f"{draws:,} × {size:,}", ours, peer, "`loo_pit`", 2)
