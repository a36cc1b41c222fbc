"""Samples that were fitted with separate shapes, brought under one."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Columns
from cobaya_bisq.checks import problems
from cobaya_bisq.checks.goodness import goodness_of_fit
from cobaya_bisq.checks.policy import POSTERIOR, Problem
from cobaya_bisq.checks.shape import ShapeAgreement
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.compression import compressed
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import refit
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.priors import Link, Priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.result.result import Result

_N_EFFECTIVE = 8000  # whose noise moves a cosmology by about 0.04σ


class Part(NamedTuple):
    """An independent part of a result's posterior. `tag` goes before its names in a joint one."""

    result: Result
    posterior: Posterior
    tag: str

    @property
    def can_join(self) -> bool:
        """Whether it is all ours, and nothing but its usual prior bears on its shapes."""
        spec, priors = self.result.configuration, self.posterior.priors
        shapes = [tracer.shape for tracer in self.posterior.tracers.values()]
        return not (
            spec.unbatched
            or priors.late
            or any(isinstance(tie, Link) for tie in priors.tied.values())
            or any(shape.given or not shape.is_free for shape in shapes)
            or {shape.feature_name for shape in shapes} & (priors.used | priors.tied.keys())
        )

    def priors_of_features(self) -> Iterator[object]:
        priors = self.posterior.priors
        for name in filter(None, (t.shape.feature_name for t in self.posterior.tracers.values())):
            yield priors.sampled[name].arguments if name in priors.sampled else priors.fixed[name]


class Refit(NamedTuple):
    """The joint draws of each sample, under the names that they have in its own result."""

    rows: dict[tuple[Result, str], Columns]
    problems: list[Problem]


def of_different_priors(shapes: Collection[Shape]) -> Iterator[Problem]:
    first, *others = (shape.prior.directions for shape in shapes)
    if not all(np.array_equal(first, other) for other in others):
        yield Problem(
            "separate_shapes",
            "SEPARATE SHAPES: these samples have different priors of the shape, so its common "
            "error is unknown. Fit them with one `basis`, `weight_prior` and `features`.",
            POSTERIOR,
        )


def parts_of(tracers: Collection[tuple[Result, Tracer]]) -> list[Part]:
    """Those that hold these tracers. None at all if one of them has no likelihood of ours."""
    if not all(tracer.prefix in result.configuration.source_of for result, tracer in tracers):
        return []
    pairs = [(r, r.configuration.posterior.uncompressed.part_of(t.prefix)) for r, t in tracers]
    return [Part(*pair, f"part{number}") for number, pair in enumerate(dict.fromkeys(pairs))]


def refitted(parts: list[Part], names: Mapping[tuple[Result, str], str]) -> Refit | None:
    """None where that cannot be done exactly. Problems call each sample by its entry in `names`."""
    if not (parts and all(part.can_join for part in parts)):
        return None
    if len({prior for part in parts for prior in part.priors_of_features()}) > 1:
        return None
    with one_thread():
        posterior = _joined(parts)
        if (samples := refit(posterior, _N_EFFECTIVE)) is None:
            return None
        agreement, goodness = ShapeAgreement.of(posterior), goodness_of_fit(posterior)
    rows, titles, shape = {}, {}, next(iter(posterior.tracers.values())).shape
    for part in parts:
        start, columns = f"{part.tag}_", samples.params.items()
        own = {n.removeprefix(start): column for n, column in columns if n.startswith(start)}
        for prefix, tracer in part.posterior.tracers.items():
            weights = (samples.params[name] for name in shape.weight_names)
            rows[part.result, prefix] = own | {"weight": samples.weights}
            rows[part.result, prefix].update(zip(tracer.shape.weight_names, weights, strict=True))
            titles[_tagged(part.tag, prefix)] = names[part.result, prefix]
    found = [*problems.of_disagreement(agreement._replace(outlier=titles[agreement.outlier]))]
    return Refit(rows, found or [*problems.of_fit(goodness, " of all samples with one shape")])


def _joined(parts: list[Part]) -> Posterior:
    first = next(iter(parts[0].posterior.tracers.values())).shape
    shape = Shape("", first.prior, modes_are_given=False)
    tracers, observations, priors = dict[str, Tracer](), dict[str, Observation](), Priors({})
    for result, posterior, tag in parts:
        tagged = partial(_tagged, tag)
        for prefix, old in posterior.tracers.items():
            tracers[tagged(prefix)] = Tracer(
                tagged(prefix), old.options, shape, tagged(old.geometry), old.is_lead, False
            )
        for name in posterior.observations:
            observations[tagged(name)] = result.configuration.sources[name].observation.renamed(
                tagged
            )
        features = {tracer.shape.feature_name for tracer in posterior.tracers.values()}
        priors |= posterior.priors.renamed(
            {n: shape.feature_name if n in features else tagged(n) for n in posterior.priors.names},
            tag,
        )
    return compressed(Posterior((Clustering.of(tracers, observations, priors),), priors))


def _tagged(tag: str, name: str) -> str:
    return prefixed(tag, name) if name else tag
