"""Feedback into the parts of a model that give no column, as when a test adapts its items.

Whatever feeds the law shows in its fitted values, so those are screened in their place.
"""

import numpy as np

from pymc_ppp.design.design import MOST_DUMMIES, Design, is_nested, standardised
from pymc_ppp.design.feedback.leads import Timeline
from pymc_ppp.design.feedback.panel import Panel
from pymc_ppp.engine.response import Response


def hidden_feedback(response: Response, timelines: list[Timeline]) -> list[str]:
    """Those parts, if a residual foretells its unit's later fitted values."""
    likelihood = response.likelihood
    if not (timelines and likelihood and response.has_tails and likelihood.kind != "categorical"):
        return []
    design, units = timelines[0].panel.design, timelines[0].panel.units
    parts = [*_large_groupings(timelines[0].panel), *likelihood.unread]
    if not parts:
        return []
    law, y = response.probe(1).law, response.variable.values[None]
    below, tie, _ = law.tails(y)
    fitted = standardised(np.broadcast_to(law.location(), y.shape)[0])[None]
    residuals = Panel(Design(design.size, time=design.time), units, (below + tie / 2)[0])
    for line in (Timeline(residuals, own.clock) for own in timelines):
        # The size of a residual goes with its own fitted value wherever the law is discrete.
        if line.follow(fitted, line.leads(fitted, of_size=False), of_size=False).item():
            return parts
    return []


def _large_groupings(panel: Panel) -> list[str]:
    """The model's groupings that change within a unit, and have too many groups for a column."""
    return [
        name
        for name, (codes, labels) in panel.design.groupings.items()
        if name in panel.design.modelled
        and len(labels) > MOST_DUMMIES
        and not is_nested(panel.units, codes)
    ]
