"""What one theory's options describe: its tracers, their shapes, and all their parameters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from cobaya_bisq.arrays import BATCH, Array, Batched, Columns, batches, joined, rows_of
from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256
from cobaya_bisq.inference.cosmology import Emulation, Universe
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ModelOptions
from cobaya_bisq.inference.priors import BatchedFunction, Params, Priors
from cobaya_bisq.inference.shape import CosmologicalShape, Shape
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.physics.template import TabulatedTemplate
from cobaya_bisq.physics.weight_prior import EveryWeight, WeightPrior

UNIT_NORMAL = {"dist": "norm", "loc": 0, "scale": 1}


class BaoModel:
    """With `modes_are_given`, the parameters mode_i are the prior's own modes."""

    def __init__(self, options: ModelOptions, modes_are_given: bool = False) -> None:
        self.options, self.modes_are_given = options, modes_are_given
        self.basis_path = Basis.locate(options.basis)
        self.files = [self.basis_path, *([_existing(options.table)] if options.table else [])]
        self.checksums = [sha256(path) for path in self.files]
        basis = _basis(self.basis_path, self.checksums[0])
        if options.table:
            prior: WeightPrior = _template(
                basis, options.table, self.checksums[1], options.sound_horizon
            )
        else:
            prior = _weight_prior(basis, options.width, options.features)
        self.emulation = Emulation(basis) if options.spectrum == "emulator" else None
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
            geometry, owner = options.geometry_of(prefix), options.shape_of(prefix)
            is_set = options.has_cosmology and bool(own.full_shape)
            shape = by_prefix.setdefault(
                owner,
                CosmologicalShape(owner, _every_weight(basis), self.emulation)
                if is_set
                else Shape(owner, prior, modes_are_given),
            )
            if is_set != isinstance(shape, CosmologicalShape):
                raise BisqError("Samples that share a shape need the same `full_shape`.")
            self.tracers[prefix] = Tracer(
                prefix, own, shape, geometry, leads[geometry] == prefix, options.has_cosmology
            )
        tracers, shapes = self.tracers.values(), shapes_of(self.tracers.values())
        labels = [*(tracer.labels for tracer in tracers), *(shape.labels for shape in shapes)]
        self.labels = {name: text for own in labels for name, text in own.items()}
        self.labels |= self.emulation.labels if self.emulation else {}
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
        self.inputs = [*self.default_priors, *(self.emulation.inputs if self.emulation else ())]
        self._implied = {name: tracer for tracer in tracers for name in tracer.implied}
        # What a Boltzmann code supplies. A chain stores it, so that it opens without that code.
        self.supplied = []
        if options.spectrum == "boltzmann":
            self.supplied = [
                *self._implied,
                *(n for s in self.cosmological_shapes for n in s.inputs),
            ]
        derived = [name for tracer in tracers for name in tracer.derived_names]
        derived += [name for shape in shapes for name in shape.weight_names]
        self.derived_names = [*dict.fromkeys([*self._implied, *derived, *self.supplied])]

    @property
    def cosmological_shapes(self) -> dict[CosmologicalShape, float]:
        """Each with a redshift at which it is seen."""
        return {
            tracer.shape: tracer.options.z_eff or 0.0
            for tracer in self.tracers.values()
            if isinstance(tracer.shape, CosmologicalShape)
        }

    def implied_by(self, universe: Universe) -> dict[str, float]:
        """The inputs that one cosmology sets."""
        found = {name: float(own.seen_in(universe, name)) for name, own in self._implied.items()}
        for shape, z in self.cosmological_shapes.items() if self.supplied else ():
            found.update(zip(shape.inputs, universe.weights(z, shape.prior.basis), strict=True))
        return found

    def completing(self, priors: Priors) -> Priors:
        """With the inputs that a cosmology sets.

        A Boltzmann code cannot be called for many points at once. To set up and to check a fit,
        wide priors stand in for its distances, and the reference for any weights not yet fixed.
        """
        if self.emulation:
            ties = {
                name: BatchedFunction(partial(self._emulated, name), self.emulation.inputs)
                for name in self._implied
            }
            priors = self.emulation.completing(priors)
            return replace(priors, tied={**priors.tied, **ties})
        for name, tracer in self._implied.items():
            priors = priors.sampling({name: tracer.unlinked(priors).sampled[name]})
        for shape in self.cosmological_shapes:
            reference = zip(shape.inputs, shape.prior.directions[-1].tolist(), strict=True)
            priors = priors.holding({name: priors.fixed.get(name, own) for name, own in reference})
        return priors

    def changed(self, **options: Any) -> "BaoModel":
        return BaoModel(self.options.model_copy(update=options))

    def _emulated(self, name: str, params: Params) -> Batched:
        assert self.emulation is not None
        return self._implied[name].seen_in(self.emulation(params), name)

    @property
    def stored_options(self) -> dict[str, str]:
        """What finds the basis and any table again from any folder."""
        path, table = self.basis_path, self.options.table
        basis = path.stem if path.parent == SHIPPED else str(path)
        return {"basis": basis} | ({"spectrum": str(table)} if table else {})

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
        values |= tracer.growth(params, coefficients[shape.prefix])
    return values


def derived_in_batches(
    tracers: Collection[Tracer], params: Columns, coefficients: Columns
) -> Columns:
    """`derived_parameters` of any number of points, in little memory."""
    inputs = {name: params[name] for tracer in tracers for name in tracer.inputs}
    rows = np.arange(len(next(iter(coefficients.values()))))
    pieces = (
        derived_parameters(tracers, rows_of(inputs, own), rows_of(coefficients, own))
        for own in batches(rows, 4 * BATCH)
    )
    return joined(cast(Iterable[Columns], pieces))


def _existing(table: Path) -> Path:
    if not table.is_file():
        raise BisqError(
            f"`spectrum` is free, emulator, boltzmann or a table, but {table} is not a file."
        )
    return table


# In these caches, a checksum only tells a file that has changed.
@lru_cache(maxsize=8)
def _basis(path: Path, checksum: str) -> Basis:
    return Basis.load(path)


@lru_cache(maxsize=8)
def _template(basis: Basis, path: Path, checksum: str, r_drag: float | None) -> TabulatedTemplate:
    return TabulatedTemplate(basis, path, r_drag)


_weight_prior = lru_cache(maxsize=16)(WeightPrior)
_every_weight = lru_cache(maxsize=8)(EveryWeight)
