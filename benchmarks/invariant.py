"""Accuracy, invariance, uniformity and speed of invariant p-values.

Run ``python benchmarks/invariant.py [accuracy] [invariance] [uniformity] [speed]``.
"""

import sys
import time

import numpy as np
from scipy import stats

import pymc_ppp as ppp
from pymc_ppp.statistics.moments import skew_kurtosis

CLOSED_FORMS = [
    (3, 0.2, 0.0818),
    (5, 0.8, 0.0663),
    (5, 11, 0.0794),
    (10, 3, 0.0466),
    (10, 20, 0.0487),
]
NORMAL = stats.norm()


def run(data, statistic, null, seed, **options):
    return ppp.invariant_pvalue(
        data, statistic, null=null, random_seed=seed, progressbar=False, **options
    )


def of_squares(k, t, seed, form=lambda t: t):
    return run(np.full(k, np.sqrt(t / k)), lambda y, axis: form((y * y).sum(axis)), NORMAL, seed)


def accuracy():
    results = [(of_squares(k, t, seed), p) for k, t, p in CLOSED_FORMS for seed in range(6)]
    errors, mcse = np.transpose([(result.p - p, result.mcse) for result, p in results])
    print(f"x'x: worst error {np.abs(errors).max():.4f}, rms {np.mean(errors**2) ** 0.5:.4f},")
    print(f"  rms of mcse {np.mean(mcse**2) ** 0.5:.4f}")


def invariance():
    forms = [lambda t: t, np.log, lambda t: t**3, lambda t: 1 / t]
    ranges = [np.ptp([of_squares(k, t, 0, g).p for g in forms]) for k, t, _ in CLOSED_FORMS]
    print(f"t, log t, t^3, 1/t: widest range {max(ranges):.5f}")

    def changed(y, axis):
        skew, kurtosis = np.moveaxis(skew_kurtosis(y), -1, 0)
        return np.stack([skew**3, 1 / (kurtosis + 3)], axis=-1)

    for n in (10, 30, 100):
        y = np.random.default_rng(n).gamma(8, size=n)
        a, b = (run(y, statistic, "normal", 0) for statistic in ("skew_kurtosis", changed))
        print(f"pair, n = {n}: p {a.p:.4f} ± {a.mcse:.4f}, change {abs(a.p - b.p):.5f}")


def uniformity(sets=200):
    rng = np.random.default_rng(0)
    for name in ("jarque_bera", "skew_kurtosis"):
        p = np.array(
            [run(y, name, "normal", rng, draws=500).p for y in rng.normal(size=(sets, 10))]
        )
        print(
            f"{name}: {np.mean(p <= 0.05):.3f} at most 0.05; KS {stats.kstest(p, 'uniform')[1]:.2f}"
        )


def speed():
    y = np.random.default_rng(0).normal(size=100)
    run(y, "mean", NORMAL, 0, draws=200)
    for name, draws in [("jarque_bera", None), ("jarque_bera", 400_000), ("skew_kurtosis", None)]:
        began = time.process_time()
        used = run(y, name, "normal", 0, draws=draws).draws
        print(f"{name}, {used:,} draws: {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, invariance, uniformity, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
