"""Dates as users hold them: as text, as periods, and in time zones."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

DATE_KINDS = ("datetime64", "datetime", "date", "period")
SUMMER_TIME = pd.Timedelta(hours=1)  # offsets that differ by more belong to several zones
GUESSES = 8  # labels whose format is tried; "1 May 2020" alone cannot tell %b from %B
YEAR = r"(?:1[5-9]|2[0-2])\d\d"  # other runs of four digits are more likely codes
QUARTER = r"\d{4}-?Q[1-4]"
ENDS_IN_OFFSET = r":\d\d.*(?:Z|[+-]\d\d:?(?:\d\d)?)$"


def clock_and_instants(dates: pd.Index) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """What the local clock showed, which seasons go by; and the same moments in UTC."""
    if isinstance(dates, pd.PeriodIndex):
        dates = dates.to_timestamp()
    instants = pd.to_datetime(dates, utc=True).tz_localize(None)
    if isinstance(dates, pd.DatetimeIndex):
        return dates.tz_localize(None), instants
    if getattr(dates[0], "tzinfo", None) is None:
        return instants, instants
    offsets = pd.to_timedelta([date.utcoffset() for date in dates])
    is_one_zone = offsets.max() - offsets.min() <= SUMMER_TIME
    return instants + offsets if is_one_zone else instants, instants


def dates_of(text: pd.Index, what: str) -> pd.Index | None:
    """The dates that distinct labels spell, or None if they are not all dates."""
    text = pd.Index(text.to_numpy().astype(str)).str.strip()
    if not text.str.contains(YEAR).all():  # "01/02/03" has three readings, and "Jan" has no year
        return None
    if text.str.fullmatch(QUARTER).all():
        return pd.PeriodIndex(text, freq="Q")
    if _parsed(text, format="ISO8601", utc=True) is None:
        readings = _readings(text)
    elif text.str.contains(ENDS_IN_OFFSET).any():  # one array cannot hold several offsets
        readings = [pd.Index([pd.Timestamp(label) for label in text])]
    else:
        readings = [pd.to_datetime(text, format="ISO8601")]
    for other in readings[1:]:
        if (differs := other != readings[0]).any():
            raise ValueError(
                f"{what} has ambiguous dates: in {text[differs][0]!r}, the day or the month may "
                "come first. Convert them with pd.to_datetime(..., format=...)."
            )
    return readings[0] if readings else None


def _readings(text: pd.Index) -> list[pd.Index]:
    """Each way to read all the labels, with the day or with the month first."""
    examples = text.sort_values()[np.linspace(0, len(text) - 1, GUESSES).astype(int)]
    readings = []
    for dayfirst in (False, True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that a label defies dayfirst
            guessed = {guess_datetime_format(label, dayfirst=dayfirst) for label in examples}
        for pattern in sorted(guessed - {None}) or ["mixed"]:  # "Jan 2020" has no guess
            readings.append(_parsed(text, format=pattern, dayfirst=dayfirst))
    return [dates for dates in readings if dates is not None]


def _parsed(text: pd.Index, **options: object) -> pd.Index | None:
    try:
        return pd.to_datetime(text, **options)
    except ValueError:
        return None
