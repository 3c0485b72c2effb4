"""The verdict survives shuffled rows, another order of declaration, new labels and other units.

Some residuals are randomised, and at one draw their p-values differ between presentations by
chance. A check is known to be free of that when it gives the same statistic under two random seeds.
"""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.generator.presentation import Presentation
from tests.generator.simulation import Simulation
from tests.generator.trial import GROSS, failed_checks, first_recipe
from tests.generator.writing import Written

PLAIN = Presentation()
CHANGES = {
    "shuffled": Presentation(rows="shuffled"),
    "reversed": Presentation(reversed=True),
    "relabelled": Presentation(relabelled=True),
    "rescaled": Presentation(rescaled=True),
}

NORMAL_PANEL = ("layout: panel", "family: normal", "level: of units")
SEVERAL, GAPS = "responses: several", "gaps: imputed"
# Each model's fault, the features that it needs, and those that it must lack.
MODELS = {
    "lag": (None, (*NORMAL_PANEL, "predictor: rounded lag", "time: none"), [SEVERAL]),
    "dropout": (None, (*NORMAL_PANEL, "feedback: dropout", "time: order="), [SEVERAL]),
    "crossed": (None, ("layout: one crossed with two", "family: bernoulli"), [SEVERAL]),
    "feed": (None, (*NORMAL_PANEL, "predictor: feed as array"), []),
    "series": (None, ("layout: series", "time: date coordinate", "family: student", GAPS), []),
    "space": (None, ("layout: nested", "argument: space=", "family: gamma"), [SEVERAL]),
    "curve with a lag": ("curve", (*NORMAL_PANEL, "predictor: normal", "feedback: lag"), [SEVERAL]),
    "curve in counts": ("curve", ("layout: crossed", "predictor: normal", "family: poisson"), []),
    "curve beside m": ("curve", ("predictor: normal", "predictor: feed as variable"), []),
    "stray nested unit": ("stray unit", (*NORMAL_PANEL, "layout: nested"), [SEVERAL]),
    "stray unit of one response": (
        "stray unit",
        (*NORMAL_PANEL, "responses: on different units", "feedback: none"),
        ["responses: in several families", GAPS],  # a response with gaps is always read last
    ),
}
RIGHT = [name for name, (fault, *_) in MODELS.items() if fault is None]
WRONG = [name for name in MODELS if name not in RIGHT]


@cache
def simulation_of(name):
    """A fault gets thousands of rows, so that it is gross in any family."""
    fault, wanted, unwanted = MODELS[name]
    size = "rows: thousands" if fault else "rows: hundreds"
    return Simulation(replace(first_recipe(size, *wanted, without=unwanted), fault=fault))


@cache
def report_of(name, presentation, random_seed=0):
    return Written(simulation_of(name), presentation).check(random_seed)


def by_check(report, column):
    """A column's sorted values, under the words that name each check in every presentation.

    Plain arrays are numbered as they are declared, and a pair of names can come in either order.
    """
    found = defaultdict(list)
    for (variable, statistic), value in report.summary()[column].items():
        label = re.sub(r"predictor \d+", "predictor", f"{variable} {statistic}")
        label = re.sub(r"(first|mean)\(", r"summary \1(", label)
        found[" ".join(sorted(set(re.findall(r"\w+", label))))].append(value)
    return {words: sorted(values) for words, values in found.items()}


def without_summaries(checks):
    """With no time, the rows' order decides whether a level meets a first value or a mean."""
    return {words: values for words, values in checks.items() if "summary" not in words.split()}


@cache
def unrandomised_checks(name):
    first, second = (by_check(report_of(name, PLAIN, seed), "observed") for seed in (0, 1))
    return {words for words in first if np.array_equal(first[words], second[words], equal_nan=True)}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_keeps_its_verdict(name, change):
    plain, changed = report_of(name, PLAIN), report_of(name, CHANGES[change])
    if unrandomised_checks(name) == set(by_check(plain, "observed")):
        assert changed.verdict == plain.verdict
    else:  # chance may carry p across α, but not far
        assert min(plain.p_corrected, changed.p_corrected) >= GROSS, failed_checks(changed)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", RIGHT)
def test_the_same_checks_run_and_give_the_same_p_values(name, change):
    plain, changed = (
        by_check(report_of(name, it), "p_corrected") for it in (PLAIN, CHANGES[change])
    )
    if change == "shuffled":
        plain, changed = (without_summaries(checks) for checks in (plain, changed))
    assert set(changed) == set(plain)
    assert unrandomised_checks(name)
    different = {
        words: (plain[words], changed[words])
        for words in unrandomised_checks(name) & set(plain)
        if not np.allclose(changed[words], plain[words], rtol=1e-3, atol=0, equal_nan=True)
    }
    assert not different


@pytest.mark.parametrize("presentation", [PLAIN, *CHANGES.values()], ids=["plain", *CHANGES])
@pytest.mark.parametrize("name", WRONG)
def test_a_gross_fault_is_found_in_every_presentation(name, presentation):
    report, recipe = report_of(name, presentation), simulation_of(name).recipe
    assert report.verdict == "misfit" and report.p_corrected < GROSS, str(recipe)
    variable = {"curve": "y", "stray unit": "u"}[recipe.fault]
    failed = {line.variable for line in report.lines if line.finding}
    assert variable in failed, failed_checks(report)
