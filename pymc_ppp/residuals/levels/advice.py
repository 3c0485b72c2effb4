"""Cures for a level's faults. They speak of its prior, and not of a likelihood."""

from pymc_ppp.design.design import Design
from pymc_ppp.residuals.levels.groups import Groups


def level_cures(groups: Groups, design: Design, *, formula: bool) -> dict[str, str]:
    """By the fault's name. A pattern along the groups' means of a predictor has two causes."""
    cures = _plain_cures(groups, formula=formula)
    for name in groups.data.covariates:
        mean, doubt = f"mean({name})", ""
        if groups.data.time is None:
            doubt = f"; but if {_escaped(name)} depends on a group's earlier responses, the model "
            doubt += "may be right, so pass order= and check again"
        for summary in {mean, f"first({name})"}.intersection(design.covariates):
            for fault in ("trend", "curvature", "smooth", "spread"):
                cures[f"{fault}[{summary}]"] = cures[fault].replace("{x}", _escaped(mean)) + doubt
    return cures


def _escaped(text: str) -> str:
    """Cures are templates, and a user's name must stay text in them."""
    return text.replace("{", "{{").replace("}", "}}")


def _plain_cures(groups: Groups, *, formula: bool) -> dict[str, str]:
    """With ``formula``, each names the term to add, where there is one."""
    name = _escaped(groups.level.name)
    prior = f"the steps of {name}" if groups.term.is_series else name
    heavy = f"give {prior} a Student-t prior"
    skewed = f"look for a missing predictor of {name}, or give {prior} a skewed prior"
    clustered = f"look for a missing grouping of {name}, or give {prior} a mixture prior"
    cures = {
        "shift": f"give {prior} a free mean, or widen the prior of the one that it has",
        "outlier": f"look at its data, or {heavy}",
        "heavy tails": heavy,
        "right skew": skewed,
        "left skew": skewed,
        "light tails": clustered,
        "clusters": clustered,
        "trend": f"add {{x}} as a predictor of {name}",
        "curvature": f"add a quadratic term in {{x}} to the mean of {name}",
        "smooth": f"add a spline in {{x}} to the mean of {name}",
        "interaction": f"add {{x}}:{{w}} to the mean of {name}",
        "spread": f"let the scale of {name} depend on {{x}}",
        "group means": f"let the mean of {name} differ by {{g}}",
        "group spreads": f"give {name} a scale for each {{g}}",
        "group slopes": f"let the slope of {{x}} in the mean of {name} differ by {{g}}",
        "serial": f"give {name} an autoregressive prior",
        "spatial": f"give {name} a spatial prior, such as a Gaussian process or an ICAR",
    }
    if groups.term.is_series:
        cures["serial"] = f"give {name} an autoregressive prior of a higher order"
    # Bambi names a level "slope|factor". Its predictors enter as products with that slope.
    slope, bar, _ = name.partition("|")
    if not (formula and bar and groups.term.moves == "location"):
        return cures
    times = "" if slope == "1" else f"{slope}:"
    return cures | {
        "trend": f"add the term {times}{{x}} to the formula",
        "curvature": f"add the term {times}I({{x}} ** 2) to the formula",
        "smooth": f"add the term {times}bs({{x}}, df=5) to the formula",
        "interaction": f"add the term {times}{{x}}:{{w}} to the formula",
        "group means": f"add the term ({slope} | {{g}}) to the formula",
        "group slopes": f"add the term ({times}{{x}} | {{g}}) to the formula",
    }
