"""Fitting many mocks with a user's own settings, and whether the quoted errors hold."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, batches
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path
from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.mocks.ensemble import Realisation
from cobaya_bisq.parallel import Workers, parallel_map
from cobaya_bisq.result import THRESHOLD
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.summary import Constraint, rows_for, varies

JUDGED = ("r_lp", "r_d", "alpha_ap", "f_sigma8")
_MOCKS_A_JOB = 10  # each job sends the whole configuration to a worker


class Statistics(NamedTuple):
    """One parameter, over the mocks with a detection. Without a truth, their mean stands in."""

    detections: int
    truth_is_known: bool
    bias: float
    bias_error: float
    scatter: float
    typical_error: float
    pull_mean: float
    pull_std: float
    coverage_68: float
    coverage_95: float


class Calibration:
    """The fits of an ensemble: for each mock, each sample's record, as `_fit` gives."""

    def __init__(self, fits: Sequence[Mapping[str, Any]], threshold: float = THRESHOLD) -> None:
        self.fits, self.threshold = fits, threshold
        self.names = list(
            dict.fromkeys(n for fit in fits for s in self._detected(fit) for n in s["parameters"])
        )

    def records(self, name: str) -> list[dict[str, Any]]:
        """A parameter's constraint and truth in each mock with a detection."""
        found = (sample["parameters"] for fit in self.fits for sample in self._detected(fit))
        return [parameters[name] for parameters in found if name in parameters]

    def truths(self, name: str) -> Array:
        records = self.records(name)
        mean = np.mean([record["median"] for record in records])
        return np.array([mean if r["truth"] is None else r["truth"] for r in records])

    def column(self, name: str, field: str) -> Array:
        return np.array([record[field] for record in self.records(name)])

    def errors(self, name: str) -> Array:
        return (self.column(name, "upper_68") - self.column(name, "lower_68")) / 2

    def pulls(self, name: str) -> Array:
        return (self.column(name, "median") - self.truths(name)) / self.errors(name)

    def statistics(self, name: str) -> Statistics:
        truths, pulls = self.truths(name), self.pulls(name)
        offsets = self.column(name, "median") - truths
        coverage = [
            np.mean(
                (self.column(name, f"lower_{n}") <= truths)
                & (truths <= self.column(name, f"upper_{n}"))
            )
            for n in (68, 95)
        ]
        figures = [offsets.mean(), offsets.std() / np.sqrt(len(offsets)), offsets.std()]
        figures += [np.median(self.errors(name)), pulls.mean(), pulls.std(), *coverage]
        known = self.records(name)[0]["truth"] is not None
        return Statistics(len(offsets), known, *map(float, figures))

    def summary(self) -> dict[str, Any]:
        samples = [sample for fit in self.fits for sample in fit["samples"]]
        detected = [sample for fit in self.fits for sample in self._detected(fit)]
        shapes = [s["shape_p_value"] < 0.05 for s in samples if s["shape_p_value"] is not None]
        return {
            "mocks": len(self.fits),
            "not_converged": sum(not fit["converged"] for fit in self.fits),
            "threshold": self.threshold,
            "share_detected": len(detected) / len(samples),
            "share_of_draws_without_feature": float(
                np.mean([sample["without_feature"] for sample in samples])
            ),
            "share_with_shape_p_below_0.05": float(np.mean(shapes)) if shapes else None,
            "problems_of_detections": dict(
                Counter(n for s in detected for n in set(s["problems"]))
            ),
            "detections_with_a_problem": sum(bool(sample["problems"]) for sample in detected),
            "parameters": {name: self.statistics(name)._asdict() for name in self.names},
        }

    def __str__(self) -> str:
        summary = self.summary()
        lines = [
            f"{summary['mocks']} mocks, of which {summary['not_converged']} did not converge. "
            f"{summary['share_detected']:.1%} are detections at {self.threshold:g}σ, and "
            f"{summary['share_of_draws_without_feature']:.1%} of all draws have no feature.",
        ]
        if (share := summary["share_with_shape_p_below_0.05"]) is not None:
            lines.append(f"The shape test gives p < 0.05 in {share:.1%} of all.")
        if problems := summary["problems_of_detections"]:
            counts = ", ".join(f"{name} in {count}" for name, count in problems.items())
            lines.append(
                f"{summary['detections_with_a_problem']} detections have a problem: {counts}."
            )
        for name in self.names:
            s = self.statistics(name)
            bias = f"bias {s.bias:+.3g} ± {s.bias_error:.2g} ({s.bias / s.typical_error:+.2f}σ)"
            lines += [
                f"{name}, in {s.detections} detections: "
                + (bias if s.truth_is_known else "truth unknown"),
                f"  scatter {s.scatter:.3g} for a typical error of {s.typical_error:.3g}; "
                f"pulls {s.pull_mean:+.2f} ± {s.pull_std:.2f}",
                f"  coverage {s.coverage_68:.1%} for {_expected(0.6827, s.detections)}, "
                f"and {s.coverage_95:.1%} for {_expected(0.95, s.detections)}",
            ]
        return "\n".join(lines)

    def _detected(self, fit: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [own for own in fit["samples"] if own["detection"][1] >= self.threshold]


def _expected(level: float, count: int) -> str:
    return f"{level:.1%} ± {np.sqrt(level * (1 - level) / count):.1%}"


def calibrate(
    configuration: Configuration,
    options: SamplerOptions,
    realisations: Sequence[Realisation],
    folder: Path,
    workers: Workers = None,
    threshold: float = THRESHOLD,
) -> Calibration:
    """Fit each realisation in place of the configuration's data, keeping each result in `folder`.

    A result is named after its data and all settings, so a rerun takes up those that still hold.
    """
    configuration.require_batched()
    settings = repr([version("cobaya_bisq"), configuration.info, configuration.params, options])
    paths = [folder / f"{_name(settings, each)}.json" for each in realisations]
    missing = np.flatnonzero([_stored(path) is None for path in paths])
    size = int(np.clip(len(missing) // 20, 1, _MOCKS_A_JOB))
    jobs = [[(int(i), realisations[i]) for i in own] for own in batches(missing, size)]
    work = partial(_fit_each, configuration, options)
    for job, fits in parallel_map(work, jobs, workers=workers, description="batches of mocks"):
        for (index, _), fit in zip(jobs[job], fits, strict=True):
            with atomic_path(paths[index]) as scratch:
                scratch.write_text(json.dumps(fit))
    fits = [json.loads(path.read_text()) for path in paths]
    for fit, realisation in zip(fits, realisations, strict=True):
        for sample in fit["samples"]:
            for name, record in sample["parameters"].items():
                record["truth"] = realisation.truth.get(name)
    return Calibration(fits, threshold)


def _fit_each(
    configuration: Configuration, options: SamplerOptions, job: list[tuple[int, Realisation]]
) -> list[dict[str, Any]]:
    return [_fit(configuration, options, index, realisation) for index, realisation in job]


def _fit(
    configuration: Configuration, options: SamplerOptions, index: int, realisation: Realisation
) -> dict[str, Any]:
    options = options.model_copy(update={"seed": (options.seed or 0) + index})
    try:
        observations = realisation.observations(configuration.posterior.observations)
        result = Result.draw(configuration.fitting(observations), options, threshold=0)
    except BisqError as error:
        raise BisqError(f"The fit of mock {index} failed: {error}") from None
    rows, samples = result.rows, []
    for summary in result.summaries.values():
        # Withheld values count too, since leaving them out would flatter the coverage.
        names = {base: summary.tracer.name(base) for base in JUDGED}
        kept = {n: rows_for(rows, summary.tracer, b) for b, n in names.items() if varies(rows, n)}
        samples.append(
            {
                "detection": summary.detection,
                "without_feature": summary.without_feature,
                "shape_p_value": result.shape_test.p_value(summary.tracer.prefix),
                "problems": [each.name for each in [*result.general_problems, *summary.problems]],
                "parameters": {
                    name: Constraint.of(own, name, result.convergence)._asdict()
                    for name, own in kept.items()
                    if len(own) > 1
                },
            }
        )
    return {"converged": result.convergence.converged, "samples": samples}


def _stored(path: Path) -> dict[str, Any] | None:
    """None for a result that is missing, or that a crash left unreadable."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


def _name(settings: str, realisation: Realisation) -> str:
    digest = hashlib.sha256(settings.encode())
    for values in realisation.values.values():
        # Single precision, so that another machine's rounding does not lose the result.
        digest.update(values.astype(np.float32).tobytes())
    return digest.hexdigest()[:24]
