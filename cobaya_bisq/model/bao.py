"""What one theory's options describe: its tracers, their shapes, and all their parameters."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from cobaya_bisq.arrays import BATCH, Array, Batched, Columns, batches, joined, rows_of
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.options import ModelOptions
from cobaya_bisq.model.parameters import FLAGS, normal
from cobaya_bisq.model.priors import Params, Priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.physics.template import TabulatedTemplate
from cobaya_bisq.physics.weight_prior import EveryWeight, WeightPrior


class BaoModel:
    """`table` is the template of a tabulated `spectrum`.

    With `modes_are_given`, the parameters mode_i are the prior's own modes, and not the noise about
    their conditional mean.
    """

    def __init__(
        self,
        options: ModelOptions,
        basis: Basis,
        table: TabulatedTemplate | None = None,
        modes_are_given: bool = False,
    ) -> None:
        self.options, self.basis, self.modes_are_given = options, basis, modes_are_given
        self._table = table if options.table else None
        prior = self._table or _weight_prior(basis, options.width, options.features)
        if (options.shared_shape or options.shared_geometry) and prior.is_flat:
            raise BisqError(
                "A shared shape or geometry needs a weight prior: with flat weights the samples "
                "would have to share their amplitude too."
            )
        if modes_are_given and not options.sample_features:
            raise BisqError(
                "Modes that you set, or that no XiLikelihood fits, need `sample_features: true`."
            )
        self.tracers = {tracer.prefix: tracer for tracer in self._tracers(prior)}
        self.shapes = shapes_of(self.tracers.values())
        parts: list[Tracer | Shape] = [*self.tracers.values(), *self.shapes]
        count = None if options.sample_features else prior.n_modes - prior.is_feature.sum()
        sampled = self.shapes if options.weights == "sampled" else []
        self.mode_names = [name for shape in sampled for name in shape.mode_names[:count]]
        self.default_priors = {n: p for part in parts for n, p in part.default_priors.items()}
        self.default_priors |= dict.fromkeys(self.mode_names, normal(0, 1))
        self._labels = {name: text for part in parts for name, text in part.labels.items()}

        geometry = [name for tracer in self.tracers.values() for name in tracer.implied]
        weights = [name for shape in self.shapes if shape.is_cosmological for name in shape.given]
        self.implied = [*geometry, *weights]
        # A chain stores all that a Boltzmann code supplies, so that it opens without that code.
        self.supplied = self.implied if options.spectrum == "boltzmann" else []
        derived = [name for tracer in self.tracers.values() for name in tracer.derived_names]
        derived += [name for shape in self.shapes for name in shape.weight_names]
        self.derived_names = [*dict.fromkeys([*geometry, *derived, *self.supplied])]

    def _tracers(self, prior: WeightPrior) -> Iterable[Tracer]:
        options, by_tracer = self.options, {} if self.options.is_bare else self.options.by_tracer()
        own = self.basis.model if options.spectrum == "emulator" else None
        has_distances = options.has_cosmology and (own is None or bool(own.cosmology))
        shapes, leads = dict[str, Shape](), dict[str, str]()
        crosses_last = dict(sorted(by_tracer.items(), key=lambda pair: bool(pair[1].cross)))
        for prefix in sorted(crosses_last, key=lambda prefix: not by_tracer[prefix].is_anisotropic):
            leads.setdefault(options.geometry_of(prefix), prefix)
        made: dict[str, Tracer] = {}
        for prefix, tracer in crosses_last.items():
            geometry, owner = options.geometry_of(prefix), options.shape_of(prefix)
            is_cosmological = options.has_cosmology and bool(tracer.full_shape)
            if options.has_cosmology and not (has_distances or tracer.full_shape in (True, None)):
                raise BisqError("Your model gives no distances, so it needs `full_shape`.")
            if owner not in shapes:
                weights = _every_weight(self.basis) if is_cosmological else prior
                shapes[owner] = Shape(owner, weights, self.modes_are_given)
            if is_cosmological != shapes[owner].is_cosmological:
                raise BisqError("Samples that share a geometry need the same `full_shape`.")
            place = geometry, leads[geometry] == prefix, has_distances
            parents = [made[name] for name in tracer.cross or ()]
            made[prefix] = Tracer(prefix, tracer, shapes[owner], *place, parents)
            if parents and {parent.shape for parent in parents} != {shapes[owner]}:
                raise BisqError(f"The cross {prefix} needs one shape with its two samples.")
        return [made[prefix] for prefix in by_tracer]

    def changed(self, options: ModelOptions, modes_are_given: bool = False) -> "BaoModel":
        """With other options, on the same basis and table."""
        if vars(options) == vars(self.options) and modes_are_given == self.modes_are_given:
            return self
        return BaoModel(options, self.basis, self._table, modes_are_given)

    @property
    def params(self) -> dict[str, dict[str, Any]]:
        """The `params` block that it brings to Cobaya."""
        params: dict[str, Any] = {n: {"prior": dict(p)} for n, p in self.default_priors.items()}
        params |= {name: {"derived": True} for name in self.derived_names}
        # Without bounds, GetDist fails on a flag that is nearly always set.
        for name in [tracer.name(flag) for tracer in self.tracers.values() for flag in FLAGS]:
            params[name] |= {"min": 0, "max": 1}
        return {name: info | {"latex": self._labels[name]} for name, info in params.items()}

    @property
    def cosmological_shapes(self) -> dict[Shape, float]:
        """Each with a redshift at which it is seen."""
        return {t.shape: t.z for t in self.tracers.values() if t.shape.is_cosmological}

    def implied_by(self, universe: Universe) -> dict[str, Batched]:
        """The inputs that a cosmology sets."""
        values: dict[str, Batched] = {}
        for tracer in self.tracers.values():
            values |= tracer.geometry_in(universe) if tracer.is_lead else {}
        for shape, z in self.cosmological_shapes.items():
            values.update(zip(shape.given, universe.weights(z, self.basis).T, strict=True))
        return values

    def with_stand_ins(self, priors: Priors, weights: Mapping[str, float]) -> Priors:
        """A Boltzmann code cannot be called for many points at once. To set up and to check a fit,
        wide priors stand in for its distances, and `weights` or else the reference's for its shape.
        """
        for tracer in self.tracers.values() if self.supplied else ():
            free = tracer.free_priors(priors).sampled
            priors = priors.with_sampled({name: free[name] for name in tracer.implied})
        for shape in self.cosmological_shapes if self.supplied else ():
            reference = zip(shape.given, shape.prior.directions[-1].tolist(), strict=True)
            priors = priors.with_fixed({name: weights.get(name, w) for name, w in reference})
        return priors


def shapes_of(tracers: Iterable[Tracer]) -> list[Shape]:
    return list(dict.fromkeys(tracer.shape for tracer in tracers))


def derived_parameters(
    tracers: Iterable[Tracer], params: Params, coefficients: Mapping[str, Array]
) -> dict[str, Batched]:
    """The scales, distances and weights, given each shape's `coefficients` by its prefix."""
    values: dict[str, Batched] = {}
    scales = {}
    for tracer in tracers:
        shape, of_shape = tracer.shape, coefficients[tracer.shape.prefix]
        if shape not in scales:
            scales[shape] = shape.prior.scales(of_shape)
            values.update(zip(shape.weight_names, shape.weights(of_shape).T, strict=True))
        values |= tracer.derived(params, of_shape, scales[shape])
    return values


def derived_in_batches(
    tracers: Collection[Tracer], params: Columns, coefficients: Columns
) -> Columns:
    """`derived_parameters` of any number of points, in little memory."""
    inputs = {name: params[name] for tracer in tracers for name in tracer.inputs}
    count = len(next(iter(coefficients.values()), ()))
    pieces = (
        derived_parameters(tracers, rows_of(inputs, rows), rows_of(coefficients, rows))
        for rows in batches(np.arange(count), 4 * BATCH)
    )
    return joined(cast(Iterable[Columns], pieces))


# In these caches, a checksum only tells a file that has changed.
@lru_cache(maxsize=8)
def load_basis(path: Path, checksum: str) -> Basis:
    return Basis.load(path)


@lru_cache(maxsize=8)
def load_table(basis: Basis, path: Path, checksum: str, r_drag: float | None) -> TabulatedTemplate:
    return TabulatedTemplate(basis, path, r_drag)


_weight_prior = lru_cache(maxsize=16)(WeightPrior)
_every_weight = lru_cache(maxsize=8)(EveryWeight)
