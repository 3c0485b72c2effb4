"""Short chains from PyMC's own step methods, compiled once and tuned once."""

from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import NUTS, CompoundStep

from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import start_chain

Point: TypeAlias = dict[str, Array]

TUNING_STEPS = 1000
RETUNING_STEPS = 400
WARM_UP_DRAWS = 12
LOWEST_ACCEPTANCE = 0.6
LONGEST_TRAJECTORY = 4  # as a multiple of the tuned sampler's


class WarmSampler:
    """One chain at a time, on whatever data the model holds, in its unconstrained space.

    A chain depends on its start, its generator and the tuning alone, never on earlier chains.
    """

    def __init__(self, model: Any, start: Point, target_accept: float) -> None:
        provided, selected = assign_step_methods(model)
        nuts = {"nuts": {"target_accept": target_accept}} if NUTS in selected else {}
        with model:
            steps = instantiate_steppers(
                model, provided, selected, step_kwargs=nuts, initial_point=start
            )
        self._step = CompoundStep(steps) if isinstance(steps, list) else steps
        self._untuned = self._tuned = self._step.sampling_state
        self._tuned_trajectory = 0.0
        self._point = start
        self.thinning = 1
        self.divergences = 0

    def tune(self, start: Point, rng: np.random.Generator) -> None:
        """Learn the tuning that later chains reuse, and leave the chain ready to draw."""
        self._restart(self._untuned, start, rng)
        stats = self._adapt(TUNING_STEPS)
        self._tuned = self._step.sampling_state
        self._tuned_trajectory = _mean(stats["tree_size"][-TUNING_STEPS // 4 :])

    def begin(self, start: Point, rng: np.random.Generator) -> None:
        """Start a chain near its posterior; tune afresh only if the tuning does not suit it."""
        self._restart(self._tuned, start, rng)
        if not self._suits(self._advance(WARM_UP_DRAWS * self.thinning)):
            self._restart(self._untuned, self._point, rng)
            self._adapt(RETUNING_STEPS)
        self.divergences = 0

    def draw(self, n_draws: int) -> dict[str, Array]:
        """The chain's next draws, each variable as ``(draws, ...)``."""
        points = []
        for _ in range(n_draws):
            self.divergences += sum(self._advance(self.thinning)["diverging"])
            points.append(self._point)
        return {name: np.array([point[name] for point in points]) for name in self._point}

    def _restart(self, state: Any, start: Point, rng: np.random.Generator) -> None:
        self._step.sampling_state = state
        self._point = start
        start_chain(self._step, rng)

    def _adapt(self, n_steps: int) -> dict[str, list[Any]]:
        stats = self._advance(n_steps)
        self._step.stop_tuning()
        return stats

    def _advance(self, n_steps: int) -> dict[str, list[Any]]:
        """Take steps, and return the diagnostics of NUTS, if it is among the methods."""
        kept = defaultdict(list)
        for _ in range(n_steps):
            self._point, stats = self._step.step(self._point)
            for nuts in (method for method in stats if "tree_size" in method):
                for name in ("diverging", "tree_size", "mean_tree_accept"):
                    kept[name].append(nuts[name])
        return kept

    def _suits(self, stats: dict[str, list[Any]]) -> bool:
        return not stats or (
            not any(stats["diverging"])
            and _mean(stats["mean_tree_accept"]) >= LOWEST_ACCEPTANCE
            and _mean(stats["tree_size"]) <= LONGEST_TRAJECTORY * self._tuned_trajectory
        )


def _mean(values: list[Any]) -> float:
    return sum(values) / max(len(values), 1)
