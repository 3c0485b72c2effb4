"""The choices in writing down a model and its data that should never change a verdict."""

from dataclasses import dataclass

import numpy as np

from tests.generator.composition import Dice
from tests.generator.families import FAMILIES

RELABELLED = ("unit", "school", "item", "condition")  # waves have an order of their own
WIDEST_RESCALING = 4  # powers of ten, either way


@dataclass(frozen=True)
class Presentation:
    rows: str = "by unit"  # or "by wave", or "shuffled"
    reversed: bool = False  # variables are declared, and terms added, in the opposite order
    relabelled: bool = False
    rescaled: bool = False

    @classmethod
    def of(cls, seed):
        dice = Dice(seed, 2)
        rows = dice.by_odds({"by unit": 2, "by wave": 1, "shuffled": 2})
        return cls(rows, dice.chance(0.5), dice.chance(0.3), dice.chance(0.3))

    @property
    def features(self):
        changes = {"reversed": self.reversed, "relabelled": self.relabelled}
        changes |= {"rescaled": self.rescaled, f"rows {self.rows}": True}
        return {f"shown: {change}" for change, made in changes.items() if made}

    def __str__(self):
        return ", ".join(sorted(feature.removeprefix("shown: ") for feature in self.features))

    def declared(self, parts):
        """The parts in the order in which they are written."""
        return list(parts)[:: -1 if self.reversed else 1]

    def row_order(self, simulation):
        """The planned rows' numbers, in the order of the table."""
        wave = simulation.codes["wave"]
        if self.rows == "shuffled":
            return np.random.default_rng([simulation.recipe.seed, 3]).permutation(len(wave))
        return np.argsort(wave, kind="stable") if self.rows == "by wave" else np.arange(len(wave))

    def labels(self, recipe):
        """For each grouping, the new code of each group."""
        rng = np.random.default_rng([recipe.seed, 4])
        return {
            name: rng.permutation(size)
            if self.relabelled and name in RELABELLED
            else np.arange(size)
            for name, size in recipe.layout.sizes.items()
        }

    def units(self, recipe):
        """The factor on each predictor, on each response, and on what is passed to ``check``."""
        rng = np.random.default_rng([recipe.seed, 5])
        names = [part.name for part in (*recipe.predictors, *recipe.responses)]
        names += ["time", "space", "unrelated"]
        powers = rng.uniform(-WIDEST_RESCALING, WIDEST_RESCALING, len(names)) * self.rescaled
        factors = dict(zip(names, 10**powers, strict=True))
        for predictor in recipe.predictors:
            if predictor.kind == "binary":  # an indicator has no units
                factors[predictor.name] = 1.0
        for response in recipe.responses:
            if FAMILIES[response.family].support not in ("real", "positive"):
                factors[response.name] = 1.0
        return factors
