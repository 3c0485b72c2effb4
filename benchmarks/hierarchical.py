"""``python -m benchmarks.hierarchical [part ...]`` prints the tables for hierarchical models.

It needs nutpie, and Bambi for the part "forms".
"""

import functools
import sys
import time
import warnings
from collections import Counter

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_base import from_dict

import pymc_ppp as ppp
from benchmarks import hierarchies
from benchmarks.harness import peak_mib

SETS = 40


@functools.cache
def compiled(scenario):
    model = scenario.model(scenario.simulate(np.random.default_rng(0), ""))
    return nutpie.compile_pymc_model(model)


def sampled(scenario, fault, seed):
    """One data set's arrays, and its posterior."""
    arrays = scenario.simulate(np.random.default_rng([seed, *fault.encode()]), fault)
    options = {"draws": 300, "tune": 300, "chains": 2, "cores": 1, "progress_bar": False}
    trace = nutpie.sample(compiled(scenario).with_data(**arrays), seed=seed + 1, **options)
    return arrays, xr.Dataset(dict(trace["posterior"].data_vars))


def checked(scenario, arrays, posterior):
    fit = xr.DataTree.from_dict({"posterior": posterior})
    return ppp.check(fit, model=scenario.model(arrays), random_seed=0, progressbar=False)


def table(rows, seeds=range(1000, 1000 + SETS), sample=sampled):
    print(
        "\n| model | data | misfit | unreliable | the commonest first finding |\n"
        + "| --- " * 5
        + "|"
    )
    rates = []
    for scenario, fault in rows:
        reports = [checked(scenario, *sample(scenario, fault, seed)) for seed in seeds]
        verdicts = Counter(report.verdict for report in reports)
        firsts = Counter(report.lines[0][:2] for report in reports if report.findings)
        first = "".join(f"`{check}` of {name}" for (name, check), _ in firsts.most_common(1))
        rates.append(verdicts["misfit"] / len(seeds))
        cells = scenario.name, fault or "no fault", f"{rates[-1]:.2f}", verdicts["unreliable fit"]
        print("| " + " | ".join(map(str, [*cells, first])) + " |", flush=True)
    print(f"| mean | | {np.mean(rates):.3f} | | |")


def one_way(y, group):
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu", 0, 5), pm.HalfNormal("tau"), shape=int(group.max()) + 1)
        pm.Normal("y", u[group], pm.HalfNormal("sigma"), observed=y)
    return model


def one_way_posterior(y, group, rng, draws=100):
    """Independent draws: the scales from a grid that closes in on them, and the rest exactly."""
    sizes = np.bincount(group)
    means = np.bincount(group, y) / sizes
    within = ((y - means[group]) ** 2).sum()
    ends = np.log([[1e-5, 6], [1e-5, 6]])
    for _ in range(3):
        grid = np.array(np.meshgrid(*np.linspace(*ends.T, 60).T)).reshape(2, -1)
        tau, sigma = np.exp(grid)
        weights = 1 / (tau[:, None] ** 2 + sigma[:, None] ** 2 / sizes)
        total = weights.sum(axis=1) + 1 / 25
        logs = np.log(weights).sum(axis=1) - np.log(total) - weights @ means**2
        logs += (weights @ means) ** 2 / total - within / sigma**2 - tau**2 - sigma**2
        logs = logs / 2 - (len(y) - len(sizes)) * grid[1] + grid.sum(axis=0)
        steps, near = np.diff(ends) / 59, grid[:, logs > logs.max() - 12]
        ends = np.column_stack([near.min(axis=1), near.max(axis=1)]) + steps * [-1, 1]
    picks = rng.choice(len(logs), draws, p=(chances := np.exp(logs - logs.max())) / chances.sum())
    tau, sigma = np.exp(grid[:, picks] + steps * rng.uniform(-0.5, 0.5, (2, draws)))[..., None]
    weights = 1 / (tau**2 + sigma**2 / sizes)
    total = weights.sum(axis=1) + 1 / 25
    mu = rng.normal(weights @ means / total, total**-0.5)[:, None]
    u = rng.normal(mu + tau**2 * weights * (means - mu), tau * sigma * np.sqrt(weights / sizes))
    found = {"mu": mu[:, 0], "tau": tau[:, 0], "sigma": sigma[:, 0], "u": u}
    return from_dict({"posterior": {name: values[None] for name, values in found.items()}})


def false_alarms(sets=100):
    print(
        "\n| groups | sizes | parameters from the prior | fixed parameters |\n" + "| --- " * 4 + "|"
    )
    rng, total = np.random.default_rng(0), []

    def alarm(count, balanced, mu, tau, sigma):
        group = np.repeat(np.arange(count), 5 if balanced else rng.geometric(0.2, count))
        y = rng.normal(rng.normal(mu, tau, count)[group], sigma)
        fit = one_way_posterior(y, group, rng)
        return (
            ppp.check(fit, model=one_way(y, group), progressbar=False, random_seed=rng).p_corrected
            <= 0.05
        )

    for count, balanced in ((count, even) for count in (5, 50, 1000) for even in (True, False)):
        drawn = [(rng.normal(0, 5), *np.abs(rng.normal(size=2))) for _ in range(sets)]
        rates = [
            np.mean([alarm(count, balanced, *parameters) for parameters in chosen])
            for chosen in (drawn, [(1, 0.7, 1)] * sets)
        ]
        total += rates
        sizes = "5 each" if balanced else "geometric, mean 5"
        print(f"| {count:,} | {sizes} | {rates[0]:.3f} | {rates[1]:.3f} |", flush=True)
    print(f"| mean | | {np.mean(total[::2]):.3f} | {np.mean(total[1::2]):.3f} |")


def forms():
    """One data set with an outlying group, sampled in three forms under the same priors."""
    import bambi as bmb

    arrays = hierarchies.groups_data(np.random.default_rng(0), "one group at 6 sd")
    frame = pd.DataFrame(arrays).assign(g=hierarchies.GROUP)
    wide, half = bmb.Prior("Normal", mu=0, sigma=5), bmb.Prior("HalfNormal", sigma=2)
    priors = dict.fromkeys(["Intercept", "x", "w"], wide) | {"sigma": half}
    priors["1|g"] = bmb.Prior("Normal", mu=0, sigma=half)
    formula = bmb.Model("data ~ x + w + (1|g)", frame, priors=priors)

    def centred(x, w, data):
        b, u = hierarchies.coefficients(3), pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=60)
        hierarchies.normal(b[0] + b[1] * x + b[2] * w + u[hierarchies.GROUP], data)

    fit = formula.fit(chains=2, cores=1, random_seed=0, progressbar=False)
    reports = {"Bambi": ppp.check(fit, model=formula, random_seed=0)}
    for name, likelihood in {"centred": centred, "non-centred": hierarchies.groups}.items():
        scenario = hierarchies.Scenario(name, likelihood, lambda rng, fault: arrays)
        reports[name] = checked(scenario, *sampled(scenario, "", 0))
    print("\n| form | p | first finding |\n| --- | --- | --- |")
    for name, report in reports.items():
        print(
            f"| {name} | {report.p_corrected:.2g} | {report.findings[0].replace('|', r'&#124;')} |"
        )


def large(rows=100_000, count=10_000, draws=1000):
    rng = np.random.default_rng(0)
    group, x, u = rng.integers(count, size=rows), rng.normal(size=(rows, 2)), rng.normal(size=count)
    noise, sizes = rng.normal(size=rows), np.bincount(group, minlength=count)
    print("\n| model | CPU time | peak memory |\n| --- | --- | --- |")
    for grouped in (False, True):
        y = x @ [1, 0.5] + noise + grouped * u[group]
        with pm.Model() as model:
            effects = hierarchies.offsets("u", count)[group] if grouped else 0
            hierarchies.normal(pm.Data("X", x) @ hierarchies.coefficients(2) + effects, y)
        near = {"b": [1, 0.5], "sigma": 1, "u_scale": 1}
        posterior = {
            name: rng.normal(at, rows**-0.5, (1, draws, *np.shape(at))) for name, at in near.items()
        }
        if grouped:
            mean = np.bincount(group, noise + u[group], count) / (sizes + 1)
            posterior["u_offset"] = rng.normal(mean, (sizes + 1) ** -0.5, (1, draws, count))
        else:
            del posterior["u_scale"]
        call = functools.partial(
            ppp.check, from_dict({"posterior": posterior}), model=model, progressbar=False
        )
        times = []
        for _ in range(3):
            start = time.process_time()
            call()
            times.append(time.process_time() - start)
        name = f"{count:,} groups" if grouped else "flat"
        print(f"| {rows:,} rows, {name} | {min(times):.2f} s | {peak_mib(call):.0f} MiB |")


PARTS = {
    "power": lambda: table(hierarchies.FAULTS),
    "interaction": lambda: table(hierarchies.INTERACTION),
    "gross": lambda: table(hierarchies.GROSS),
    "right": lambda: table(hierarchies.RIGHT),
    "unseen": lambda: table(hierarchies.UNSEEN),
    "alarms": false_alarms,
    "forms": forms,
    "large": large,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
