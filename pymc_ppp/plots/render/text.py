"""Plain text, cut to fit."""

import re
import textwrap
from unicodedata import east_asian_width

import numpy as np
import xarray as xr

from pymc_ppp.core.estimators import Precision
from pymc_ppp.results.pvalues import tail_text

LETTER = 8.6  # pixels of a lower-case letter in a bold title, on the backend with the widest font


def text_width(text: str) -> float:
    """About how many pixels a line of a title takes."""
    return LETTER * sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    if letter in "MWmw%@" or east_asian_width(letter) in "WF":
        return 1.7
    return 0.6 if letter in " .,:;'()-fijlrt" else 1.25 if letter.isupper() else 1.1


def shorten(text: str, letters: int) -> str:
    """Drop the middle of a long label, as labels tend to differ at their ends."""
    if len(text) <= letters:
        return text
    tail = (letters - 1) // 2
    return f"{text[: letters - 1 - tail]}…{text[len(text) - tail :]}"


def wrap(text: str, pixels: float, most: int = 3) -> str:
    """Break each line of a text into at most ``most`` that fit the width."""
    return "\n".join(_wrap_line(line, pixels, most) for line in text.split("\n"))


def _wrap_line(line: str, pixels: float, most: int) -> str:
    letters = max(8, int(pixels * len(line) / max(text_width(line), 1)))
    line = re.sub(r" ([=<~]) ", "\xa0\\1\xa0", line)  # keeps a p-value on the line of its name
    line = re.sub(r"(\(\w+) (?=[\d,]+\))", "\\1\xa0", line)  # and a number in brackets on one line
    kept = letters * most
    while len(lines := textwrap.wrap(shorten(line, kept), letters)) > most:
        kept -= 1
    return "\n".join(lines).replace("\xa0", " ")


def p_text(p: float) -> str:
    """A p-value for a title, to two digits."""
    return "undefined" if np.isnan(p) else f"{p:.2g}"


def row_title(label: str, row: xr.Dataset) -> str:
    """The label over the p-value, which is given by its lower tail when it is near 1."""
    if row["mark"] == Precision.UNDEFINED:
        return f"{label}\np is undefined"
    if row["mark"] == Precision.CONSTANT:
        return f"{label}\np = {p_text(float(row['p']))}: the statistic never varies"
    side = "p_lower" if row["p_lower"] < min(float(row["p"]), 0.05) else "p"
    value = " ".join(tail_text(row, float(row[side])) or ("=", p_text(float(row[side]))))
    return f"{label}\n{side} {value}, corrected {p_text(float(row['p_corrected']))}"


def label_text(label: object) -> str:
    """A coordinate's label, or an axis tick, short enough to stand beside the points."""
    return shorten(" ".join(str(label).removesuffix(" 00:00:00").split()), 22)
