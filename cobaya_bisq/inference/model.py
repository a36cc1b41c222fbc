"""What one theory's options describe: its tracers, their shapes, and all their parameters."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from cobaya_bisq.arrays import BATCH, Array, Batched, Columns, batches, joined, rows_of
from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ModelOptions
from cobaya_bisq.inference.tracer import Params, Shape, Tracer
from cobaya_bisq.physics.weight_prior import WeightPrior

UNIT_NORMAL = {"dist": "norm", "loc": 0, "scale": 1}


class BaoModel:
    """With `modes_are_given`, the parameters mode_i are the prior's own modes."""

    def __init__(self, options: ModelOptions, modes_are_given: bool = False) -> None:
        self.options, self.modes_are_given = options, modes_are_given
        self.basis_path = Basis.locate(options.basis)
        self.checksum = sha256(self.basis_path)
        prior = _weight_prior(self.basis_path, self.checksum, options.width, options.features)
        if (options.shared_shape or options.shared_geometry) and prior.is_flat:
            raise BisqError(
                "A shared shape or geometry needs a weight prior: with flat weights the samples "
                "would have to share their amplitude too."
            )
        self.tracers: dict[str, Tracer] = {}
        by_prefix: dict[str, Shape] = {}
        by_tracer, leads = options.by_tracer(), dict[str, str]()
        for prefix in sorted(by_tracer, key=lambda prefix: not by_tracer[prefix].is_anisotropic):
            leads.setdefault(options.geometry_of(prefix), prefix)
        for prefix, own in by_tracer.items():
            geometry = options.geometry_of(prefix)
            owner = options.prefix or "" if options.shared_shape else geometry
            shape = by_prefix.setdefault(owner, Shape(owner, prior, modes_are_given))
            self.tracers[prefix] = Tracer(prefix, own, shape, geometry, leads[geometry] == prefix)
        tracers, shapes = self.tracers.values(), shapes_of(self.tracers.values())
        labels = [*(tracer.labels for tracer in tracers), *(shape.labels for shape in shapes)]
        self.labels = {name: text for own in labels for name, text in own.items()}
        self.mode_names = []
        if options.weights == "sampled":
            count = None if options.sample_features else prior.n_modes - prior.is_feature.sum()
            self.mode_names = [name for shape in shapes for name in shape.mode_names[:count]]
        if modes_are_given and not options.sample_features:
            raise BisqError(
                "Modes that you set, or that no XiLikelihood fits, need `sample_features: true`."
            )
        self.default_priors: dict[str, dict[str, Any]] = {
            **{name: prior for each in tracers for name, prior in each.default_priors.items()},
            **{name: prior for each in shapes for name, prior in each.default_priors.items()},
            **dict.fromkeys(self.mode_names, UNIT_NORMAL),
        }
        self.derived_names = [
            *(name for tracer in tracers if tracer.is_lead for name in tracer.derived_names),
            *(name for shape in shapes for name in shape.weight_names),
        ]

    @property
    def basis_name(self) -> str:
        """What finds the basis again from any folder."""
        return self.basis_path.stem if self.basis_path.parent == SHIPPED else str(self.basis_path)

    def own(self, observations: Mapping[str, Observation]) -> dict[str, Observation]:
        """Those that measure this model's tracers."""
        return {n: o for n, o in observations.items() if self.tracers.keys() & o.prefixes}

    def tracer(self, prefix: str) -> Tracer:
        if prefix not in self.tracers:
            raise BisqError(
                f"The theory has no sample {prefix!r}, only: {', '.join(map(repr, self.tracers))}."
            )
        return self.tracers[prefix]


def shapes_of(tracers: Iterable[Tracer]) -> list[Shape]:
    return list(dict.fromkeys(tracer.shape for tracer in tracers))


def derived_parameters(
    tracers: Iterable[Tracer], params: Params, coefficients: Mapping[str, Array]
) -> dict[str, Batched]:
    """The scales, distances and weights, given each shape's `coefficients` by its prefix."""
    values: dict[str, Batched] = {}
    scales = {}
    for tracer in tracers:
        shape = tracer.shape
        if shape not in scales:
            scales[shape] = shape.prior.scales(coefficients[shape.prefix])
            weights = shape.weights(coefficients[shape.prefix]).T
            values.update(zip(shape.weight_names, weights, strict=True))
        values |= tracer.derived(params, scales[shape])
    return values


def derived_in_batches(
    tracers: Collection[Tracer], params: Columns, coefficients: Columns
) -> Columns:
    """`derived_parameters` of any number of points, in little memory."""
    inputs = {name: params[name] for tracer in tracers for name in tracer.default_priors}
    rows = np.arange(len(next(iter(coefficients.values()))))
    pieces = (
        derived_parameters(tracers, rows_of(inputs, own), rows_of(coefficients, own))
        for own in batches(rows, 4 * BATCH)
    )
    return joined(cast(Iterable[Columns], pieces))


@lru_cache(maxsize=16)
def _weight_prior(
    path: Path, checksum: str, width: float | Literal["flat"] | None, features: bool
) -> WeightPrior:
    """The `checksum` only tells a file that has changed from the one in the cache."""
    return WeightPrior(Basis.load(path), width, features)
