"""A report as one self-contained HTML page."""

from collections.abc import Sequence
from functools import singledispatch
from html import escape

import pandas as pd

# The policy stops the page from running or fetching anything.
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{above}
<figure role="img" aria-label="A panel for each finding, and the checks' p-values">{figure}</figure>
<div class="table">{table}</div>
<footer>{below}</footer>
<details><summary>All {count:,} checks</summary><div class="table">{every}</div></details>
</body>
</html>
"""
STYLE = """
:root {color-scheme: light dark}
body {font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem}
h1 {font-size: 1.4rem; line-height: 1.3}
p, h1 {overflow-wrap: anywhere}
figure, .table {margin: 1.5rem 0; overflow-x: auto}
svg {max-width: 100%; min-width: 38rem; height: auto; fill: currentColor}
[style*="stroke: #000000"] {stroke: currentColor !important}
@media (prefers-color-scheme: dark) {
  [style*="fill: #1f77b4"] {fill: #62b0e8 !important}
  [style*="fill: #595959"] {fill: #a6a6a6 !important}
  [style*="stroke: #595959"] {stroke: #a6a6a6 !important}
}
table {border-collapse: collapse; font-variant-numeric: tabular-nums}
th, td {padding: 0.2em 0.8em; text-align: right; border-bottom: 1px solid #8884}
th:first-child, td:first-child {text-align: left}
footer, table {font-size: 0.9rem}
summary {cursor: pointer}
"""


@singledispatch
def figure_svg(result: object) -> str:
    """A result's figure. The plots build on the results, so it is they that register one."""
    raise TypeError(f"A {type(result).__name__} has no figure.")


def page_of(
    above: Sequence[str],
    figure: str,
    table: pd.DataFrame,
    every: pd.DataFrame,
    below: Sequence[str],
) -> str:
    """The first paragraph is the title. Only ``figure`` is markup."""
    return PAGE.format(
        title=escape(above[0]),
        style=STYLE,
        above="\n".join(f"<p>{escape(text)}</p>" for text in above[1:]),
        figure=figure,
        table=table.to_html(index=False, border=0),
        below="\n".join(f"<p>{escape(text)}</p>" for text in below),
        count=len(every),
        every=every.to_html(index=False, border=0),
    )
