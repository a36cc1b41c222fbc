"""Fitting many mocks with a user's own settings, and whether the quoted errors hold."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cobaya.run import run

from cobaya_bisq.analysis import BURN_IN, THRESHOLD
from cobaya_bisq.analysis.chain import model_blocks, quietly, samples_of, share_without_feature
from cobaya_bisq.analysis.detection import Detection, Detector, is_detected
from cobaya_bisq.analysis.ensemble import Realisation
from cobaya_bisq.analysis.summary import Constraint, rows_for
from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path
from cobaya_bisq.parallel import Workers, parallel_map

JUDGED = ("r_lp", "r_d", "alpha_ap")
# Unless the user's own block says otherwise. An ensemble averages out each chain's noise, and one
# mock without a feature must not hold up the rest.
_MCMC = {"Rminus1_stop": 0.03, "max_samples": 40_000}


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
    """The fits of an ensemble: for each mock, each sample's record, as `fit_realisation` gives."""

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
        mean = np.mean([record["mean"] for record in records])
        return np.array([mean if r["truth"] is None else r["truth"] for r in records])

    def column(self, name: str, field: str) -> Array:
        return np.array([record[field] for record in self.records(name)])

    def pulls(self, name: str) -> Array:
        return (self.column(name, "mean") - self.truths(name)) / self.column(name, "std")

    def statistics(self, name: str) -> Statistics:
        truths, pulls = self.truths(name), self.pulls(name)
        offsets = self.column(name, "mean") - truths
        coverage = [
            np.mean(
                (self.column(name, f"lower_{n}") <= truths)
                & (truths <= self.column(name, f"upper_{n}"))
            )
            for n in (68, 95)
        ]
        figures = [offsets.mean(), offsets.std() / np.sqrt(len(offsets)), offsets.std()]
        figures += [np.median(self.column(name, "std")), pulls.mean(), pulls.std(), *coverage]
        known = self.records(name)[0]["truth"] is not None
        return Statistics(len(offsets), known, *map(float, figures))

    def summary(self) -> dict[str, Any]:
        samples = [sample for fit in self.fits for sample in fit["samples"]]
        detected = [sample for fit in self.fits for sample in self._detected(fit)]
        return {
            "mocks": len(self.fits),
            "not_converged": sum(not fit["converged"] for fit in self.fits),
            "threshold": self.threshold,
            "share_detected": len(detected) / len(samples),
            "share_of_draws_without_feature": float(
                np.mean([sample["without_feature"] for sample in samples])
            ),
            "parameters": {name: self.statistics(name)._asdict() for name in self.names},
        }

    def __str__(self) -> str:
        summary = self.summary()
        lines = [
            f"{summary['mocks']} mocks, of which {summary['not_converged']} did not converge. "
            f"{summary['share_detected']:.1%} are detections at {self.threshold:g}σ, and "
            f"{summary['share_of_draws_without_feature']:.1%} of all draws have no feature.",
        ]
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
        return [
            sample
            for sample in fit["samples"]
            if is_detected(
                Detection(*sample["detection"]), sample["without_feature"], self.threshold
            )
        ]


def _expected(level: float, count: int) -> str:
    return f"{level:.1%} ± {np.sqrt(level * (1 - level) / count):.1%}"


def calibrate(
    info: Mapping[str, Any],
    realisations: Iterable[Realisation],
    folder: Path,
    workers: Workers = None,
    threshold: float = THRESHOLD,
    checksums: Sequence[str] = (),
) -> Calibration:
    """Fit each realisation with the Cobaya input `info`, keeping each result in `folder`.

    A result is named after its data, the settings and the `checksums` of other inputs, so a rerun
    takes up the ones that still hold.
    """
    if set(info.get("sampler") or ["mcmc"]) != {"mcmc"}:
        raise BisqError("Calibration needs `sampler: {mcmc: ...}`, for the errors that it judges.")
    settings = model_blocks(info) | {"sampler": info.get("sampler") or {"mcmc": None}}
    realisations = list(realisations)
    paths = [folder / f"{_name(settings, checksums, each)}.json" for each in realisations]
    missing = [index for index, path in enumerate(paths) if not path.is_file()]
    jobs = [(index, realisations[index]) for index in missing]
    for job, fit in parallel_map(
        partial(fit_realisation, settings), jobs, workers=workers, description="mocks"
    ):
        with atomic_path(paths[missing[job]]) as scratch:
            scratch.write_text(json.dumps(fit))
    fits = [json.loads(path.read_text()) for path in paths]
    for fit, realisation in zip(fits, realisations, strict=True):
        for sample in fit["samples"]:
            for name, record in sample["parameters"].items():
                record["truth"] = realisation.truth.get(name)
    return Calibration(fits, threshold)


def fit_realisation(settings: Mapping[str, Any], job: tuple[int, Realisation]) -> dict[str, Any]:
    index, realisation = job
    likelihoods = {
        name: {key: value for key, value in (block or {}).items() if key in ("class", "external")}
        | {"data": realisation.observations[name]}
        for name, block in settings["likelihood"].items()
    }
    mcmc = _MCMC | (settings["sampler"]["mcmc"] or {}) | {"seed": index}
    try:
        with quietly():
            # Cobaya turns logging back on as it samples, so its level must be set too.
            info = {**settings, "likelihood": likelihoods, "sampler": {"mcmc": mcmc}}
            _, sampler = run(info, debug=logging.CRITICAL, no_mpi=True)
    except BisqError as error:
        raise BisqError(f"The fit of mock {index} failed: {error}") from None
    rows = sampler.collection.data
    rows = rows.iloc[int(BURN_IN * len(rows)) :]
    samples = [
        {
            "detection": Detector(theory.posterior, sample.prefix)(),
            "without_feature": share_without_feature(rows, sample),
            "parameters": {
                sample.name(base): Constraint.of(kept, sample.name(base))._asdict()
                for base in JUDGED
                if sample.name(base) in rows and len(kept := rows_for(rows, sample, base)) > 1
            },
        }
        for theory, sample in samples_of(sampler.model)
        if theory.posterior is not None
    ]
    return {"converged": bool(sampler.converged), "samples": samples}


def _name(settings: Mapping[str, Any], checksums: Sequence[str], realisation: Realisation) -> str:
    digest = hashlib.sha256(repr([settings, checksums]).encode())
    for observation in realisation.observations.values():
        # Single precision, so that another machine's rounding does not lose the result.
        digest.update(observation.values.astype(np.float32).tobytes())
    return digest.hexdigest()[:24]
