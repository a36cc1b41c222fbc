"""The fit of each of many mocks, as a row of numbers: from shared draws, or on its own."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns, batches, rows_of
from cobaya_bisq.checks import problems
from cobaya_bisq.checks.detection import Detection, Detector, sharing_r_d
from cobaya_bisq.checks.goodness import Goodness, goodness_at, goodness_of_fit, together
from cobaya_bisq.checks.policy import Policy, Problem
from cobaya_bisq.checks.priors import problems_of_tracer
from cobaya_bisq.checks.settings import lacks_flows
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import write_text
from cobaya_bisq.inference.clustering import OFFSET
from cobaya_bisq.inference.laplace import LaplaceApproximation, climb_each
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.shared_draws import MOST_PARAMETERS, Served, SharedDraws
from cobaya_bisq.mocks.ensemble import Realisation
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.parameters import RULERS, flag_of
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import Workers, one_thread, parallel_map, progress
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.sampled import LEVELS
from cobaya_bisq.spec import Spec

# A quantity's entry holds its quantiles at LEVELS. The others are numbers, or lists of names.
Row = dict[str, Any]

TABLED = (*RULERS, "f_sigma8")
_FEWEST_SHARING = 12  # mocks; fewer are faster to fit alone
_DRAWS = 1500  # of equal weight, for each mock
_AT_ONCE = 48  # mocks, whose peaks are found together
_MOCKS_A_JOB = 10  # each job sends the whole Spec to a worker
# A mock beyond either may have a problem that only a fit of its own can find.
_DOUBTFUL_TENSION, _DOUBTFUL_FEATURES = 3.5, 0.3  # in σ, and the median `feature_amplitude`
_OF_SETTINGS = ("overlap", "separate_shapes", "wrong_settings", "tension")


class Fits(NamedTuple):
    """A row for each mock, and a sentence on how they were fitted."""

    rows: list[Row]
    method: str


def fit_each(
    spec: Spec,
    mocks: Sequence[Realisation],
    threshold: float,
    workers: Workers = 1,
    folder: Path | None = None,
    tests_shape: bool = False,
) -> Fits:
    """Fit each mock in place of the data. Fits of single mocks are kept in any `folder`, under
    names made from their data and all settings, so a rerun takes up those that still hold.

    If it `tests_shape`, every row has that p-value, which takes as long as all the rest.
    """
    spec.require_batched()
    rows: list[Row | None] = [None] * len(mocks)
    if not (cause := _against_sharing(spec, mocks)):
        with one_thread():
            rows = _from_shared_draws(spec, mocks, threshold, tests_shape)
    missing = {index: mocks[index] for index, row in enumerate(rows) if row is None}
    alone = _each_alone(spec, missing, threshold, workers, folder)
    method = (
        f"{len(mocks) - len(alone)} mocks share one set of draws, and {len(alone)} have their own."
    )
    method = f"Each mock is fitted alone, since {cause}." if cause else method
    return Fits([row or alone[index] for index, row in enumerate(rows)], method)


def mean_of(
    spec: Spec, mocks: Sequence[Realisation], count: int = 1, each_fits: bool = True
) -> Spec:
    """A fit of their mean, under the covariance of a mean of `count` mocks.

    If `each_fits` well alone, a bad fit of the mean shows that it is too precise for the model.
    """
    measurements = {}
    for name, source in spec.sources.items():
        mean, like = np.mean([mock.values[name] for mock in mocks], axis=0), source.measurement
        measurements[name] = like.of_mock(mean, like.covariance / count, count if each_fits else 1)
    return spec.keeping_data(measurements)


def medians_and_errors(rows: Sequence[Row], name: str) -> tuple[Array, Array]:
    """Of a quantity, or NaN in a row that lacks it. An error is half of the 68% interval."""
    _, lower, median, upper, _ = np.transpose([row.get(name) or [np.nan] * 5 for row in rows])
    return median, (upper - lower) / 2


def _against_sharing(spec: Spec, mocks: Sequence[Realisation]) -> str | None:
    posterior = spec.posterior_for_checks
    is_noisy = any(observation.n_mocks for observation in posterior.observations.values())
    causes = {
        "each has its own estimate of the covariance": (
            is_noisy and mocks[0].covariance_seed is not None
        ),
        "they are few": len(mocks) < _FEWEST_SHARING,
        "a cosmology needs each one's own checks": spec.has_cosmology,
        "a prior takes a derived parameter": posterior.priors.late,
        "a parameter joins samples with separate shapes": any(
            len(part.terms) > 1 for part in posterior.independent_parts
        ),
        f"over {MOST_PARAMETERS} parameters depend on each other (try `shared_shape: false`)": any(
            len(part.priors) > MOST_PARAMETERS for part in posterior.independent_parts
        ),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _from_shared_draws(
    spec: Spec, mocks: Sequence[Realisation], threshold: float, tests_shape: bool
) -> list[Row | None]:
    """None for a mock that needs a fit of its own."""
    typical = Result.draw(mean_of(spec, mocks))
    parts = [p for p in typical.configuration.posterior_for_checks.independent_parts if p.terms]
    by_part = [[*_Part(typical, part, mocks, threshold).rows()] for part in parts]
    rows = [_joined(rows) if all(rows) else None for rows in zip(*by_part, strict=True)]
    shapes = {tracer.shape: tracer.prefix for tracer in spec.tracers}
    for row, mock in zip(progress(rows if tests_shape else [], "shape tests"), mocks, strict=False):
        if row:
            near, test = row["peak"], typical.shape_test.p_value_of
            p_values = {shape: test(prefix, mock.values, near) for shape, prefix in shapes.items()}
            row |= {prefixed(t.prefix, "shape_p_value"): p_values[t.shape] for t in spec.tracers}
    return rows


class _Part:
    """The mocks' fits of one independent part of the posterior of their mean."""

    def __init__(
        self, typical: Result, part: Posterior, mocks: Sequence[Realisation], threshold: float
    ) -> None:
        self._part, self._threshold, (self._term,) = part, threshold, part.clustering
        self._sampling, self._count = typical.configuration.sampling, len(mocks)
        values = {name: np.array([m.values[name] for m in mocks]) for name in self._term.data}
        self._offsets, self._lost_chi2 = {}, {}
        for name, data in self._term.data.items():
            white, self._lost_chi2[name] = data.of_others(values[name])
            self._offsets[OFFSET + name] = white - data.values
        self._detections = dict(self._detected(values))
        self._tabled = {tracer: _tabled(part, tracer) for tracer in part.tracers.values()}
        # What is wrong with the settings shows best in the mean, and is wrong for every mock.
        self._of_settings = {
            prefix: [p for p in typical.summaries[prefix].problems if p.name in _OF_SETTINGS]
            for prefix in part.tracers
        }

    def rows(self) -> Iterator[Row | None]:
        part, rng = self._part, np.random.default_rng(self._sampling.seed or 0)
        offsets = np.hstack([*self._offsets.values()])
        served = SharedDraws(part, offsets, self._sampling.n_effective, rng).serve(_DRAWS)
        for mocks in progress(batches(np.arange(self._count), _AT_ONCE), "batches of mocks"):
            draws = [next(served) for _ in mocks]
            starts = np.array([each.x if each else part.peaks[0].x for each in draws])
            own_offsets = rows_of(self._offsets, mocks)
            peaks = climb_each(part.expand, starts, own_offsets)
            x, lost_chi2 = np.array([peak.x for peak in peaks]), rows_of(self._lost_chi2, mocks)
            fits = zip(
                mocks, draws, peaks, goodness_at(part, x, lost_chi2, own_offsets), strict=True
            )
            yield from (each and self._row(mock, each, *fit) for mock, each, *fit in fits)  # type: ignore[arg-type]

    def _detected(
        self, values: Mapping[str, Array]
    ) -> Iterator[tuple[str, list[tuple[Detection, float | None]]]]:
        """For each sample and mock, the detection and any r_d outside the prior."""
        part = self._part
        for lead in {sharing_r_d(part, prefix)[0].prefix for prefix in part.tracers}:
            detector = Detector(part, lead)
            rows = np.hstack([
                values[name][:, np.isin(observation.measurement.points.sample, detector.prefixes)]
                for name, observation in part.observations.items()
            ])  # fmt: skip
            pairs = [*zip(detector.of_each(rows), detector.r_d_elsewhere(rows), strict=True)]
            yield from ((prefix, pairs) for prefix in detector.prefixes)

    def _row(
        self, mock: int, served: Served, peak: LaplaceApproximation, goodness: Goodness
    ) -> Row | None:
        part, draws = self._part, served.params
        if not any(self._of_settings.values()) and self._is_doubtful(draws, peak, goodness):
            return None
        row: Row = {"n_effective": [served.n_effective], "goodness": [goodness]}
        row["peak"] = part.priors.point_at(peak.x)
        coefficients = self._term.coefficients(draws, served.state)
        shapes = {s: s.prior.quick_scales(coefficients[s.prefix]) for s in self._term.modes_of}
        for prefix, tracer in part.tracers.items():
            draws |= tracer.derived(  # type: ignore[arg-type]
                draws, coefficients[tracer.shape.prefix], shapes[tracer.shape]
            )
            detection, elsewhere = self._detections[prefix][mock]
            without = 1 - float(draws[tracer.name("has_feature")].mean())
            policy = Policy(frozenset()).adding(self._of_settings[prefix])
            if part.priors.sampled_dependencies(tracer.name("r_d")):
                policy = policy.adding(problems.of_position(tracer, elsewhere))
            policy = policy.adding(problems.of_fit(goodness, ""))
            of_priors = problems_of_tracer(tracer, part.priors, draws, 1.0)
            checks = problems.of_rulers(detection, without, self._threshold, of_priors)
            policy = policy.until_withheld(checks)
            row |= _of_sample(prefix, detection, without, goodness, policy.own)
            row |= {tracer.name(b): _quantiles(draws, tracer, b) for b in self._tabled[tracer]}
        return row

    def _is_doubtful(self, draws: Columns, peak: LaplaceApproximation, goodness: Goodness) -> bool:
        priors, tracers = self._part.priors, self._part.tracers.values()
        if problems.WORST_P_VALUE <= goodness.p_value < problems.WORST_P_VALUE_WITH_FEATURES:
            amplitudes = [np.median(draws[name]) for name in self._term.feature_names]
            if len(tracers) > 1 or max(amplitudes, default=1) > _DOUBTFUL_FEATURES:
                return True
        # A prior's tension is its own pull, over the share of its variance that the data take.
        tensions = peak.x**2 / (1 - peak.covariance.diagonal()).clip(0.05)
        is_informative = np.array([not prior.is_flat for prior in priors.sampled.values()], bool)
        is_tense = bool(np.any(tensions[is_informative] > _DOUBTFUL_TENSION**2))
        is_tense &= not any(tracer.shape.prior.is_flat for tracer in tracers)  # which have no test
        is_suspect = is_tense or any(lacks_flows(tracer, priors, peak) for tracer in tracers)
        return bool(is_suspect and goodness.p_value >= problems.WORST_P_VALUE)


def _tabled(posterior: Posterior, tracer: Tracer) -> list[str]:
    unmeasured = posterior.unmeasured(tracer)
    return [base for base in TABLED if tracer.has(base) and base not in unmeasured]


def _quantiles(draws: Columns, tracer: Tracer, base: str) -> list[float] | None:
    values, flag = draws[tracer.name(base)], flag_of(base)
    values = np.sort(values[draws[tracer.name(flag)] > 0] if flag else values)
    return values[(np.array(LEVELS) * len(values)).astype(int)].tolist() if len(values) else None


def _of_sample(
    prefix: str, detection: Detection, without: float, goodness: Goodness, found: Iterable[Problem]
) -> Row:
    entries = detection._asdict() | {"chi2": goodness.chi2, "dof": goodness.dof}
    entries |= {"p_value": goodness.p_value, "without_feature": without}
    entries |= {"problems": [*dict.fromkeys(problem.name for problem in found)]}
    return {prefixed(prefix, name): value for name, value in entries.items()}


def _joined(parts: Sequence[Any]) -> Row:
    """One mock's row, from those of its independent parts."""
    row = {name: value for part in parts for name, value in part.items()}
    names = [n for key, entry in row.items() if key.endswith("problems") for n in entry]
    fits = [goodness for part in parts for goodness in part["goodness"]]
    names += [problem.name for problem in problems.of_all_fits(fits)]
    chi2, dof, p_value, _ = together(fits)
    del row["goodness"]
    return row | {
        "peak": {name: value for part in parts for name, value in part.get("peak", {}).items()},
        "chi2": chi2,
        "dof": dof,
        "p_value": p_value,
        "n_effective": min(size for part in parts for size in part["n_effective"]),
        "problems": [*dict.fromkeys(names)],
    }


def row_of(result: Result) -> Row:
    """Withheld values count too, since leaving them out would flatter an ensemble."""
    posterior = result.configuration.posterior_for_checks
    fits = {part: goodness_of_fit(part) for part in posterior.independent_parts if part.clustering}
    row: Row = {"n_effective": [result.n_effective], "goodness": [*fits.values()]}
    of_all = [*result.policy.own, *(result.cosmology.problems if result.cosmology else ())]
    for prefix, summary in result.summaries.items():
        assert summary.detection is not None
        tracer, goodness = summary.tracer, fits[posterior.part_of(prefix)]
        found = [*of_all, *summary.problems]
        row |= _of_sample(prefix, summary.detection, summary.without_feature, goodness, found)
        row[prefixed(prefix, "shape_p_value")] = result.shape_test.p_value(prefix)
        for base in _tabled(posterior, tracer):
            constraint = result.constraint(base, tracer)
            row[tracer.name(base)] = constraint and constraint.quantiles
    for name in result.configuration.cosmological if result.cosmology else ():
        row |= {name: constraint.quantiles} if (constraint := result.constraint(name)) else {}
    return _joined([row])


def _each_alone(
    spec: Spec,
    mocks: Mapping[int, Realisation],
    threshold: float,
    workers: Workers,
    folder: Path | None,
) -> dict[int, Row]:
    settings = repr([version("cobaya_bisq"), spec.info, spec.params, spec.sampling, threshold])
    paths = {i: folder / f"{_name(settings, mock)}.json" for i, mock in mocks.items() if folder}
    rows = {index: row for index, path in paths.items() if (row := _stored(path))}
    missing = np.array([index for index in mocks if index not in rows], int)
    size = int(np.clip(len(missing) // 20, 1, _MOCKS_A_JOB))
    jobs = [{index: mocks[index] for index in batch.tolist()} for batch in batches(missing, size)]
    work = partial(_fit_alone, spec, threshold)
    for _, done in parallel_map(work, jobs, workers=workers, description="single mocks"):
        rows |= done
        for index in done.keys() & paths.keys():
            write_text(paths[index], json.dumps(done[index]))
    return rows


def _fit_alone(spec: Spec, threshold: float, mocks: Mapping[int, Realisation]) -> dict[int, Row]:
    rows, observations = {}, {name: source.observation for name, source in spec.sources.items()}
    for index, mock in mocks.items():
        try:
            seed = (spec.sampling.seed or 0) + index
            alone = spec.keeping_data(mock.measurements(observations), seed=seed)
            rows[index] = row_of(Result.draw(alone, threshold=threshold))
        except BisqError as error:
            raise BisqError(f"The fit of mock {mock.name} failed: {error}") from None
    return rows


def _stored(path: Path) -> Row | None:
    """None for a result that is missing, or that a crash left unreadable."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


def _name(settings: str, mock: Realisation) -> str:
    digest = hashlib.sha256(f"{settings} {mock.covariance_seed}".encode())
    for values in mock.values.values():
        # Single precision, so that another machine's rounding does not lose the result.
        digest.update(values.astype(np.float32).tobytes())
    return digest.hexdigest()[:24]
