"""Samples that were fitted with separate shapes, brought under one."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from cobaya_bisq.analysis.moments import Exported, JointRows, Moments, Pairs
from cobaya_bisq.checks.goodness import goodness_of_fit
from cobaya_bisq.checks.overlap import of_overlap
from cobaya_bisq.checks.policy import POSTERIOR, Problem
from cobaya_bisq.checks.problems import of_disagreement, of_fit
from cobaya_bisq.checks.shape import ShapeAgreement
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.compression import compressed
from cobaya_bisq.inference.holding import Holding
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import Samples, refit
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.parameters import COMMON
from cobaya_bisq.model.priors import Link, Priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.result.result import Result

_N_EFFECTIVE = 8000  # whose noise moves a cosmology by about 0.04σ
_DIFFERENT_PRIORS = Problem(
    "separate_shapes",
    "SEPARATE SHAPES: these samples have different priors of the shape, so its common error is "
    "unknown. Fit them with one `basis`, `weight_prior` and `features`.",
    POSTERIOR,
)


class Combination(NamedTuple):
    """The moments of several samples, their problems together, and how they were combined."""

    moments: Moments
    problems: list[Problem]
    remarks: list[str]


class Part(NamedTuple):
    """An independent part of a result's posterior. `tag` goes before its names in a joint one."""

    result: Result
    posterior: Posterior
    tag: str

    @property
    def can_join(self) -> bool:
        """Whether nothing but its usual prior bears on its shapes."""
        priors = self.posterior.priors
        shapes = [tracer.shape for tracer in self.posterior.tracers.values()]
        return not (
            priors.late
            or any(isinstance(tie, Link) for tie in priors.tied.values())
            or any(shape.given or not shape.is_free for shape in shapes)
            or {shape.feature_name for shape in shapes} & (priors.used | priors.tied.keys())
        )

    def priors_of_features(self) -> Iterator[object]:
        priors = self.posterior.priors
        for name in filter(None, (t.shape.feature_name for t in self.posterior.tracers.values())):
            yield priors.sampled[name].arguments if name in priors.sampled else priors.fixed[name]


def with_own_shapes(chosen: list[Exported], pairs: Pairs) -> Combination:
    remarks = ["The samples keep their own shapes, whose errors count as independent."]
    count = len({(geometry.result, geometry.tracer.shape) for geometry in chosen})
    return Combination(Moments.of(chosen).with_correlations(pairs), [], remarks * (count > 1))


def with_one_shape(
    chosen: list[Exported], pairs: Pairs, holdings: Mapping[Result, Mapping[str, Holding]]
) -> Combination:
    """From a joint fit, or else from each sample's own. `holdings` go by result and prefix."""
    free = [geometry for geometry in chosen if geometry.tracer.shape.is_free]
    shapes = [shape for _, shape in dict.fromkeys((g.result, g.tracer.shape) for g in free)]
    if not shapes:
        return with_own_shapes(chosen, pairs)
    if not all(np.array_equal(s.prior.directions, shapes[0].prior.directions) for s in shapes):
        return with_own_shapes(chosen, pairs)._replace(problems=[_DIFFERENT_PRIORS])
    remarks = [
        f"{g} has no prior of the shape, and shares no error." for g in chosen if g not in free
    ]
    if len(shapes) == 1:
        return Combination(Moments.of(chosen).with_one_shape(pairs), [], remarks)

    cause, problems = "their priors or likelihoods allow no joint fit or test", []
    if parts := _parts_of(free):
        # A part may hold more samples than those that were chosen.
        held = {
            _tagged(part.tag, prefix): holdings[part.result][prefix]
            for part in parts
            for prefix in part.posterior.tracers
        }
        with one_thread():
            agreement = ShapeAgreement.of(posterior := _joined(parts))
            problems = [*of_disagreement(agreement._replace(outlier=held[agreement.outlier].name))]
            cause = "their noise is not independent"
            if not pairs and not any(of_overlap(held.values(), "")):
                cause, goodness = "the sampler cannot fit them together", goodness_of_fit(posterior)
                problems = problems or [*of_fit(goodness, " of all samples with one shape")]
                if samples := refit(posterior, _N_EFFECTIVE):
                    remarks.append("The samples were fitted again with one shape.")
                    return Combination(Moments.of(chosen, _rows(parts, samples)), problems, remarks)
    remarks.append(f"The samples keep their own fits, with the shape's common error, as {cause}.")
    return Combination(Moments.of(chosen).with_one_shape(pairs), problems, remarks)


def _parts_of(chosen: list[Exported]) -> list[Part]:
    """Those that hold these geometries. None at all, unless all can be joined."""
    specs = {geometry: geometry.result.configuration for geometry in chosen}
    if any(spec.unbatched for spec in specs.values()):
        return []
    pairs = [(g.result, specs[g].posterior.uncompressed.part_of(g.tracer.prefix)) for g in chosen]
    parts = [Part(*pair, f"part{number}") for number, pair in enumerate(dict.fromkeys(pairs))]
    can_join = all(part.can_join for part in parts)
    return parts if can_join and len({f for p in parts for f in p.priors_of_features()}) < 2 else []


def _rows(parts: list[Part], samples: Samples) -> JointRows:
    """The joint draws of each sample, under the names that they have in its own result."""
    rows = {}
    for result, posterior, tag in parts:
        start, params = f"{tag}_", samples.params
        columns = {
            name.removeprefix(start): params[name] for name in params if name.startswith(start)
        }
        columns |= {name: params[name] for name in COMMON if name in params}
        for prefix, tracer in posterior.tracers.items():
            weights = {name: params[f"w_{i}"] for i, name in enumerate(tracer.shape.weight_names)}
            rows[result, prefix] = columns | weights | {"weight": samples.weights}
    return rows


def _joined(parts: list[Part]) -> Posterior:
    first = next(iter(parts[0].posterior.tracers.values())).shape
    shape = Shape("", first.prior, modes_are_given=False)
    tracers, observations, priors = dict[str, Tracer](), dict[str, Observation](), Priors({})
    for result, posterior, tag in parts:
        tagged = partial(_tagged, tag)
        for old in sorted(posterior.tracers.values(), key=lambda old: bool(old.parents)):
            prefix, parents = tagged(old.prefix), [tracers[tagged(p.prefix)] for p in old.parents]
            tracers[prefix] = Tracer(
                prefix, old.options, shape, tagged(old.geometry), old.is_lead, False, parents
            )
        for name in posterior.observations:
            observations[tagged(name)] = result.configuration.sources[name].observation.renamed(
                tagged
            )
        features = {tracer.shape.feature_name for tracer in posterior.tracers.values()}
        shared = dict.fromkeys(features, shape.feature_name) | {name: name for name in COMMON}
        names = {name: shared.get(name) or tagged(name) for name in posterior.priors.names}
        priors |= posterior.priors.renamed(names, tag)
    return compressed(Posterior((Clustering.of(tracers, observations, priors),), priors))


def _tagged(tag: str, name: str) -> str:
    return prefixed(tag, name) if name else tag
