"""The floor, and the fits that the benchmarks share."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cobaya import Likelihood, Theory, get_model

BOSS_BINS = {"boss_dr12_z038": 0.38, "boss_dr12_z051": 0.51, "boss_dr12_z061": 0.61}


class IdleTheory(Theory):
    params = {name: {"prior": [0, 1]} for name in "abcdef"}  # noqa: RUF012

    def get_nothing(self) -> None:
        return None


class IdleLikelihood(Likelihood):
    def get_requirements(self) -> list[str]:
        return ["nothing"]

    def logp(self, **_: float) -> float:
        return 0.0


def seconds_per_call(function: Callable[[Any], Any], points: Sequence[Any], rounds: int) -> float:
    """The median over rounds of the mean CPU time at distinct points."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for point in points:
            function(point)
        times.append((time.process_time() - start) / len(points))
    return float(np.median(times))


def floor() -> float:
    """Seconds for `model.logposterior` with six flat priors and components that do nothing."""
    model = get_model(
        {"theory": {"t": IdleTheory}, "likelihood": {"l": IdleLikelihood}, "debug": 40}
    )
    return seconds_per_call(model.logposterior, list(np.random.default_rng(0).random((200, 6))), 30)


def fit_of(likelihood: dict[str, Any], z_eff: float = 0.61, **theory: Any) -> dict[str, Any]:
    """A fit after RecIso with every derived parameter."""
    theory = {"weights": "marginalised", "reconstruction": "reciso", "smoothing": 15} | theory
    return {
        "theory": {"cobaya_bisq.BasisTheory": theory | {"fiducial": "boss", "z_eff": z_eff}},
        "likelihood": {"cobaya_bisq.XiLikelihood": likelihood},
        "debug": 40,
    }


def boss(name: str = "boss_dr12_z061", reduce: Any = None, **theory: Any) -> dict[str, Any]:
    """Needs the data sets that `cobaya-install yaml_examples/boss_dr12.yaml` fetches."""
    likelihood = {"dataset": name, "s_range": [50, 150], "reduce": reduce}
    return fit_of(likelihood, BOSS_BINS[name], **theory)
