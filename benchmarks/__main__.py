"""``python -m benchmarks [part ...]`` prints the timing tables. It needs PyMC 6, and 12 GB free."""

import sys
import warnings

from benchmarks import calibration, features, models, scale, stored, tails
from benchmarks.harness import HEADER, Row


def table(rows):
    print("\n" + HEADER)
    for row in rows:
        print(row, flush=True)


def calibration_rows():
    _, ours, loop = calibration.compare()
    yield Row("`calibrate`, 1,000 data sets", "4,000 × 66", ours, loop, "`pm.sample` loop", 20)


PARTS = {
    "stored": lambda: table(stored.rows()),
    "models": lambda: table(models.rows()),
    "others": lambda: table([*calibration_rows(), *scale.rows()]),
    "extremes": lambda: table(tails.extreme_rows()),
    "counts": lambda: table(tails.count_rows()),
    "features": features.table,
    "million": scale.million,
    "growth": scale.growth,
    "files": scale.large_files,
}

warnings.simplefilter("ignore", FutureWarning)
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
