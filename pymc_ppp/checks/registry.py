"""Every check, and the battery that some sources get."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from pymc_ppp.checks.check import Check
from pymc_ppp.checks.correlation import Correlation
from pymc_ppp.checks.drift import LevelShift, TimeSmooth, TimeTrend
from pymc_ppp.checks.edges import EdgePile
from pymc_ppp.checks.frequencies import CountFrequencies, ExcessZeros, ZerosTrend
from pymc_ppp.checks.groups import CrossedMeans, GroupMeans, GroupSlopes, GroupSpreads
from pymc_ppp.checks.items import ItemDependence, ItemSlopes
from pymc_ppp.checks.levels import Jump, ZerosAmongOnes
from pymc_ppp.checks.mean import Curvature, Interaction, Smooth, Trend
from pymc_ppp.checks.moments import Dispersion, Mean
from pymc_ppp.checks.ordinal import ProportionalOdds
from pymc_ppp.checks.outliers import Outliers
from pymc_ppp.checks.priors import PriorConflict
from pymc_ppp.checks.replicated import Atom, Replicated
from pymc_ppp.checks.seasons import Period, Season
from pymc_ppp.checks.serial import Lags, Serial, Volatility
from pymc_ppp.checks.shape import Kurtosis, Modes, Skew
from pymc_ppp.checks.spatial import Spatial
from pymc_ppp.checks.spread import SmoothSpread, Spread
from pymc_ppp.residuals.source import Source

CHECKS: list[type[Check]] = [
    *(Replicated, Atom),
    *(Mean, Dispersion, Skew, Kurtosis, Modes, Outliers),
    *(ExcessZeros, ZerosTrend, CountFrequencies, EdgePile),
    *(Trend, Curvature, Smooth, Interaction, Spread, SmoothSpread),
    *(GroupMeans, GroupSpreads, GroupSlopes, CrossedMeans),
    *(Serial, Lags, Volatility, TimeTrend, TimeSmooth, LevelShift, Season, Period),
    *(Spatial, Correlation, ProportionalOdds),
    *(ItemSlopes, ItemDependence, Jump, ZerosAmongOnes, PriorConflict),
]


def proposals(source: Source, kinds: Iterable[type[Check]]) -> Iterator[Check]:
    for kind in kinds:
        if source.size >= kind.fewest and (kind.countable or not source.counted):
            yield from kind.propose(source)


def shares_of(source: Source) -> dict[Check, float]:
    """Each check that a source is there for, with its family's share of α, which may be 0."""
    shares = {}
    for check in proposals(source, CHECKS):
        if emphasis := source.emphasis.get(check.topic, source.weight):
            shares[check] = emphasis * check.share
    return shares


def split(shares: Mapping[Check, float]) -> dict[Check, float]:
    """Each check's own share. A family splits one, so twenty predictors do not starve the rest."""
    members = Counter((check.source, check.family) for check in shares)
    return {check: share / members[check.source, check.family] for check, share in shares.items()}
