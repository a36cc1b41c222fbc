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
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import write_text
from cobaya_bisq.mocks.ensemble import Realisation
from cobaya_bisq.parallel import Workers, parallel_map
from cobaya_bisq.result.result import Result
from cobaya_bisq.spec import Spec

JUDGED = ("r_lp", "r_d", "alpha_ap", "f_sigma8")
_MOCKS_A_JOB = 10  # each job sends the whole Spec to a worker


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
        detected = (sample["parameters"] for fit in self.fits for sample in self._detected(fit))
        return [parameters[name] for parameters in detected if name in parameters]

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

    def figure(self) -> Any:
        """The significances, then each parameter's pulls beside a unit normal."""
        from matplotlib.figure import Figure

        count = 1 + len(self.names)
        columns = min(count, 4)
        rows = -(-count // columns)
        figure = Figure(figsize=(3.4 * columns, 3.1 * rows), layout="constrained")
        first, *others = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
        significances = [s["detection"][1] for fit in self.fits for s in fit["samples"]]
        first.hist(significances, bins=20, color="0.6")
        first.axvline(self.threshold, color="k", linestyle="--")
        first.set(xlabel=r"significance of the feature [$\sigma$]", ylabel="mocks")
        for axes, name in zip(others, self.names, strict=True):
            pulls, statistics = self.pulls(name), self.statistics(name)
            reach = max(4, np.ceil(np.abs(pulls).max()))
            axes.hist(pulls, int(4 * reach), range=(-reach, reach), density=True, alpha=0.7)
            x = np.linspace(-reach, reach, 200)
            axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), "k")
            axes.set_xlabel(
                f"{name}: (fit − {'truth' if statistics.truth_is_known else 'mean'}) / error"
            )
            axes.set_title(
                f"pulls {statistics.pull_mean:+.2f} ± {statistics.pull_std:.2f}, "
                f"coverage {statistics.coverage_68:.0%} and {statistics.coverage_95:.0%}",
                fontsize=9,
            )
        return figure

    def _detected(self, fit: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [sample for sample in fit["samples"] if sample["detection"][1] >= self.threshold]


def _expected(level: float, count: int) -> str:
    return f"{level:.1%} ± {np.sqrt(level * (1 - level) / count):.1%}"


def calibrate(
    spec: Spec,
    realisations: Sequence[Realisation],
    folder: Path,
    workers: Workers = None,
    threshold: float = THRESHOLD,
) -> Calibration:
    """Fit each realisation in place of the fit's data, keeping each result in `folder`.

    A result is named after its data and all settings, so a rerun takes up those that still hold.
    """
    spec.require_batched()
    settings = repr([version("cobaya_bisq"), spec.info, spec.params, spec.sampling])
    paths = [folder / f"{_name(settings, realisation)}.json" for realisation in realisations]
    missing = np.flatnonzero([_stored(path) is None for path in paths])
    size = int(np.clip(len(missing) // 20, 1, _MOCKS_A_JOB))
    jobs = [
        {int(index): realisations[index] for index in batch} for batch in batches(missing, size)
    ]
    work = partial(_fit_each, spec)
    for _, done in parallel_map(work, jobs, workers=workers, description="batches of mocks"):
        for index, fit in done.items():
            write_text(paths[index], json.dumps(fit))
    fits = [json.loads(path.read_text()) for path in paths]
    for fit, realisation in zip(fits, realisations, strict=True):
        for sample in fit["samples"]:
            for name, record in sample["parameters"].items():
                record["truth"] = realisation.truth.get(name)
    return Calibration(fits, threshold)


def _fit_each(spec: Spec, job: Mapping[int, Realisation]) -> dict[int, dict[str, Any]]:
    return {index: _fit(spec, index, realisation) for index, realisation in job.items()}


def _fit(spec: Spec, index: int, realisation: Realisation) -> dict[str, Any]:
    try:
        measurements = realisation.measurements(spec.posterior.observations)
        mock = spec.keeping_data(measurements, seed=(spec.sampling.seed or 0) + index)
        result = Result.draw(mock, threshold=0)
    except BisqError as error:
        raise BisqError(f"The fit of mock {index} failed: {error}") from None
    samples = [
        {
            "detection": summary.detection,
            "without_feature": summary.without_feature,
            "shape_p_value": result.shape_test.p_value(prefix),
            "problems": [problem.name for problem in [*result.policy.own, *summary.problems]],
            # Withheld values count too, since leaving them out would flatter the coverage.
            "parameters": {
                summary.tracer.name(base): constraint._asdict()
                for base in JUDGED
                if (constraint := result.constraint(base, summary.tracer)) and constraint.std
            },
        }
        for prefix, summary in result.summaries.items()
    ]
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
