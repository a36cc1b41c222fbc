"""Files of results' distances, for DistanceLikelihood and `bao.generic`, and of their ξ_lin."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cobaya_bisq.analysis.curves import fitted_separations, linear_correlation
from cobaya_bisq.analysis.distances import Exported, Moments
from cobaya_bisq.datasets import known_dataset
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, claim
from cobaya_bisq.inputs.distances import DISTANCES
from cobaya_bisq.inputs.source import Source
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import beside

_CURVES = 4000
_RULERS = {"sound_horizon": "rd", "linear_point": "rlp"}
_LARGEST_SYSTEMATIC = 0.05

Correlations = float | Mapping[tuple[str, str], float]


class Export(NamedTuple):
    """The files, and the `likelihood` block of a Cobaya input that reads them."""

    paths: list[Path]
    likelihood: dict[str, dict[str, Any]]


class _File(NamedTuple):
    rows: Any
    form: str
    columns: str = ""


def export(
    results: Sequence[Result],
    prefix: Path,
    samples: Collection[str] | None = None,
    force: bool = False,
    *,
    ruler: Literal["sound_horizon", "linear_point"] = "sound_horizon",
    systematic: Sequence[float] = (),
    common_systematic: Sequence[float] = (),
    correlation: Correlations | None = None,
) -> Export:
    """Write PREFIX.mean.txt and PREFIX.cov.txt, of all tracers or of the prefixes in `samples`.

    Each weak detection goes into a PREFIX.grid1.txt and so on. The systematic errors are relative
    ones, of α_iso and then of α_AP. Separate results are independent but for `correlation`, which
    is one number for all pairs, or one for each pair of names of samples or results.
    """
    chosen = [each._replace(ruler=_RULERS[ruler]) for each in _chosen(results, samples)]
    _require_distances(chosen)
    for errors in (systematic, common_systematic):
        if len(errors) > 2 or not all(0 <= own <= _LARGEST_SYSTEMATIC for own in errors):
            raise BisqError(
                f"A systematic error is one or two fractions up to {_LARGEST_SYSTEMATIC}, of α_iso "
                "and α_AP. For 0.25%, give 0.0025."
            )
    weak, strong = ([each for each in chosen if each.is_weak == own] for own in (True, False))
    pairs = _pairs(strong, correlation)
    found = [(str(each), problem) for each in strong for problem in each.problems]
    found += [(str(e), p) for e in weak for p in e.problems if p.name != "no_detection"]
    found += _overlaps(chosen, pairs)
    if refusals := [f"{where}: {problem}" for where, problem in found if not problem.allowed]:
        raise BisqError("\n".join([*refusals, "Nothing was exported."]))

    files: dict[str, _File | None] = dict.fromkeys(["mean", "cov"])
    blocks = []
    if strong:
        moments = Moments.of(strong).with_correlations(pairs)
        moments = moments.with_systematic(systematic, is_common=False)
        moments = moments.with_systematic(common_systematic, is_common=True)
        rows = zip(moments.quantities, moments.means, strict=True)
        lines = [f"{z} {mean:.8f} {name}" for (z, name), mean in rows]
        files["mean"] = _File(lines, "%s", "z value quantity")
        files["cov"] = _File(moments.covariance, "%.8e")
        blocks.append({"measurements_file": "mean", "cov_file": "cov"})
    details: list[dict[str, Any]] = [{}] * len(blocks)
    for number, each in enumerate(weak, 1):
        z, name = each.quantity("DV")
        grid = each.grid(float(np.linalg.norm([*systematic[:1], *common_systematic[:1]])))
        title = f"{each}, a weak detection at redshift {z}\n{name} likelihood"
        files[f"grid{number}"] = _File(grid, "%.8e", title)
        blocks.append({"grid_file": f"grid{number}"})
        details.append({"redshift": z, "observable_1": name})

    remarks = [f"{where}: {problem}" for where, problem in found]
    for kind, errors in (("own", systematic), ("common", common_systematic)):
        remarks += [f"With {kind} systematic errors of {[*errors]}."] * bool(errors)
    remarks += [f"{a} and {b} have a correlation of {own}." for (a, b), own in pairs.items()]
    paths = _write(prefix, "export", chosen, files, remarks, force)
    likelihood = {
        f"{DISTANCES}" if index == 0 else f"bao_grid{index}": {"class": DISTANCES} if index else {}
        for index in range(len(blocks))
    }
    for block, names, own in zip(likelihood.values(), blocks, details, strict=True):
        block["path"] = str(prefix.resolve().parent)
        block |= {option: f"{prefix.name}.{name}.txt" for option, name in names.items()} | own
    return Export(paths, likelihood)


def _require_distances(chosen: list[Exported]) -> None:
    if not chosen:
        raise BisqError("These chains fit no multipoles, so they have no distances to export.")
    for each in chosen:
        if each.tracer.has_cosmology:
            raise BisqError(
                f"The distances of {each} follow from a cosmology, and are no measurement. Fit it "
                "with `spectrum: free`."
            )
        if not each.tracer.has(f"DV_over_{each.ruler}"):
            raise BisqError(
                f"{each} holds no distances. Give the theory `fiducial` and `z_eff`, and either a "
                "`weight_prior` that is not flat or `--ruler linear_point`."
            )


def _pairs(chosen: list[Exported], given: Correlations | None) -> dict[frozenset[Exported], float]:
    def named(name: str) -> Exported:
        found = [e for e in chosen if name in (e.tracer.geometry, e.result.name, str(e))]
        if len(found) != 1:
            raise BisqError(
                f"A correlation names {name}, which is not one of the detections: "
                f"{', '.join(map(str, chosen))}."
            )
        return found[0]

    if isinstance(given, Mapping):
        pairs = {frozenset(map(named, names)): own for names, own in given.items()}
    else:
        every = map(frozenset, itertools.combinations(chosen, 2))
        pairs = {} if given is None else dict.fromkeys(every, given)
    if given is not None and not (pairs and all(len(p) == 2 and -1 < pairs[p] < 1 for p in pairs)):
        raise BisqError("A correlation lies between −1 and 1, and joins two detections.")
    for first, second in pairs:
        if _source(first) is _source(second):
            raise BisqError(f"{first} and {second} have one covariance, and so their correlation.")
    return pairs


def _source(each: Exported) -> Source | None:
    return each.result.configuration.source_of(each.tracer)


def export_correlation(
    result: Result, prefix: Path, samples: Collection[str] | None = None, force: bool = False
) -> list[Path]:
    """Write PREFIX.mean.txt and PREFIX.cov.txt of ξ_lin, at the centres of each tracer's bins."""
    chosen, curves, lines = _chosen([result], samples), [], []
    if refusals := [f"{e}: {p}" for e in chosen for p in result.problems_of_shape(e.tracer)]:
        raise BisqError("\n".join([*refusals, "Nothing was exported."]))
    for each in chosen:
        tracer, s = each.tracer, fitted_separations(result, each.tracer).centre
        own = linear_correlation(result, tracer, s, _CURVES)
        known = np.isfinite(own).all(axis=0)
        curves.append(own[:, known])
        lines += [f"{tracer.geometry} {r:.6g}".strip() for r in s[known]]
    draws = np.hstack(curves)
    lines = [
        f"{a} {b:.8e} {c:.8e}"
        for a, b, c in zip(lines, draws.mean(0), draws.std(0, ddof=1), strict=True)
    ]
    columns = "sample " * bool(chosen[0].tracer.geometry) + "r[Mpc/h] xi_lin error"
    files = {"mean": _File(lines, "%s", columns), "cov": _File(np.cov(draws.T), "%.8e")}
    return _write(prefix, "xi export", chosen, files, result.problems, force)


def _chosen(results: Sequence[Result], samples: Collection[str] | None) -> list[Exported]:
    every = [Exported(r, tracer) for r in results for tracer in r.configuration.tracers]
    names = {each: {each.tracer.prefix, each.tracer.geometry} for each in every}
    if unknown := set(samples or ()).difference(*names.values()):
        raise BisqError(f"There is no sample {min(unknown)}, only: {', '.join(map(str, every))}.")
    if len({id(result) for result in results}) < len(results):
        raise BisqError("A chain is listed twice, which would count its data twice.")
    wanted = {
        (e.result, e.tracer.geometry) for e in every if samples is None or names[e] & set(samples)
    }
    return [e for e in every if e.tracer.is_lead and (e.result, e.tracer.geometry) in wanted]


def _write(
    prefix: Path,
    kind: str,
    chosen: list[Exported],
    files: Mapping[str, _File | None],
    remarks: list[str],
    force: bool,
) -> list[Path]:
    """None stands for a file that an earlier export of the same input may have left."""
    paths = {beside(prefix, f"{name}.txt"): own for name, own in files.items()}
    subjects = [(each.result.prefix, each.tracer.prefix) for each in chosen]
    mark = claim([*paths], kind, subjects, force)
    lines = [mark, *(" ".join(remark.split()) for remark in remarks)]
    with ExitStack() as stack:
        for path, own in paths.items():
            if own is None:
                stack.callback(path.unlink, missing_ok=True)
                continue
            header = "\n".join([*lines, own.columns]).strip()
            scratch = stack.enter_context(atomic_path(path))
            np.savetxt(scratch, own.rows, own.form, header=header, encoding="utf-8")
    return [path for path, own in paths.items() if own]


def _overlaps(
    chosen: list[Exported], correlated: Collection[frozenset[Exported]]
) -> Iterator[tuple[str, Problem]]:
    """Pairs that were fitted as independent, but that share galaxies."""
    with_data = {
        each._replace(tracer=tracer): each
        for each in chosen
        for tracer in each.sharing
        if tracer.prefix in each.result.configuration.posterior.tracers
    }
    for pair in itertools.combinations(with_data, 2):
        sources = [_source(each) for each in pair]
        if sources[0] is sources[1]:
            continue  # one covariance holds both
        measured = [
            e.result.configuration.posterior.observation_of(e.tracer.prefix).measurement.only(
                [e.tracer.prefix]
            )
            for e in pair
        ]
        values, observables = zip(*((m.values, m.observables) for m in measured), strict=True)
        files = [{own.checksums[0]} if own and own.checksums else set() for own in sources]
        first, second = (known_dataset(source.checksums) for source in sources if source)
        if (
            len(np.intersect1d(np.float32(values[0]), np.float32(values[1])))
            > min(map(len, values)) / 4
        ) or (files[0] & files[1] and observables[0] != observables[1]):
            cause = "fit the same data, which would count twice"
        elif frozenset(with_data[each] for each in pair) in correlated:
            continue
        elif first and second and first.overlaps(second):
            cause = f"are bins of {first.survey} that share galaxies, and need their --correlation"
        else:
            continue
        sentence = f"OVERLAP: these {cause}. Leave one out; --samples chooses within a chain."
        allowed = all("overlap" in each.result.allow for each in pair)
        yield f"{pair[0]} and {pair[1]}", Problem("overlap", sentence, (), allowed)
