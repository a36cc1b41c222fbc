"""The term of galaxy clustering: whitened data, with the weights of ξ_lin integrated out."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from scipy.linalg import orth

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.inference.model_error import model_errors
from cobaya_bisq.inference.observation import (
    Observation,
    against_smooth_shape,
    binnings,
    distances_in,
    leaves_smooth_shape,
)
from cobaya_bisq.inference.term import Evaluation, Term
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.model.bao import shapes_of
from cobaya_bisq.model.priors import Params, Priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import remembered
from cobaya_bisq.physics.power import Multipoles

# How a column begins that holds each point's own change of a data set's whitened values.
OFFSET = "offset of "


@dataclass(frozen=True, eq=False)
class WhitenedData:
    """An observation as `values` of unit noise. `responses` take P_ℓ(k) to them."""

    observation: Observation
    values: Array
    responses: Mapping[Statistic, Array]
    inflation: float  # the Percival factor in the covariance
    rows: Array | None = None  # from `observation.whiten` to `values`, if they differ
    lost_chi2: float = 0.0  # of the data outside the rows

    @classmethod
    def of(
        cls,
        observation: Observation,
        multipoles: Mapping[Statistic, Multipoles],
        inflation: float,
    ) -> Self:
        scale = inflation**-0.5
        responses = {
            key: scale * observation.whiten(observation.placed({key: multipoles[key].projection}))
            for key in observation.statistics
        }
        data = cls(
            observation, scale * observation.whiten(observation.values), responses, inflation
        )
        # No prediction leaves the span of the wavenumbers, less that of the broadband.
        reachable = orth(np.vstack([*responses.values()]).T).T
        return data.projected(reachable) if len(reachable) < len(data.values) else data

    def of_others(self, others: Array) -> tuple[Array, Array]:
        """The `values` and the `lost_chi2` of other data in the same bins, a row each."""
        white = self.observation.whiten(others)
        if self.observation.compression_mocks is not None:  # whose scatter has set the rows
            return white @ self.rows.T, np.zeros(len(others))  # type: ignore[union-attr]
        white /= self.inflation**0.5
        values = white if self.rows is None else white @ self.rows.T
        return values, np.vecdot(white, white) - np.vecdot(values, values)

    def projected(self, rows: Array) -> Self:
        """The data on orthonormal rows. The χ² of what lies outside them is kept."""
        outside = self.values - (rows @ self.values) @ rows
        return replace(self.transformed(rows), lost_chi2=self.lost_chi2 + float(outside @ outside))

    def transformed(self, rows: Array) -> Self:
        return replace(
            self,
            values=rows @ self.values,
            responses={key: matrix @ rows.T for key, matrix in self.responses.items()},
            rows=rows if self.rows is None else rows @ self.rows,
        )


class Clustering(Term):
    """Data sets, by name, that cannot be fitted apart because they share a shape.

    A `state` is the free modes of each shape in turn, and then a 1 that multiplies their means.
    """

    def __init__(
        self,
        tracers: Mapping[str, Tracer],
        multipoles: Mapping[Statistic, Multipoles],
        data: Mapping[str, WhitenedData],
    ) -> None:
        self.tracers, self.multipoles, self.data = tracers, multipoles, data
        self.mode_names = [n for shape in self.modes_of for n in shape.mode_names[: shape.n_free]]
        # The dilations that are tabulated for each tracer.
        self.reach = {key.sample: table.power.reach for key, table in multipoles.items()}

    @classmethod
    def of(
        cls, tracers: Mapping[str, Tracer], observations: Mapping[str, Observation], priors: Priors
    ) -> Self:
        multipoles, data = dict[Statistic, Multipoles](), {}
        for name, observation in observations.items():
            measured = [tracers[prefix] for prefix in observation.prefixes]
            for tracer in measured:
                multipoles |= _projected(tracer, observation, priors)
            inflation = observation.percival(count_parameters(measured, priors))
            errors = np.vstack([model_errors(tracer, observation, priors) for tracer in measured])
            data[name] = WhitenedData.of(observation.with_errors(errors), multipoles, inflation)
        return cls({key.sample: tracers[key.sample] for key in multipoles}, multipoles, data)

    @property
    def names(self) -> list[str]:
        return [*self.data]

    @cached_property
    def modes_of(self) -> dict[Shape, Array]:
        """For each shape, the matrix that picks its own state out of the whole one."""
        shapes = sorted(shapes_of(self.tracers.values()), key=lambda shape: shape.prefix)
        ends = np.cumsum([shape.n_free for shape in shapes])
        whole = np.eye(ends[-1] + 1)
        return {
            shape: whole[:, [*range(end - shape.n_free, end), -1]]
            for shape, end in zip(shapes, ends, strict=True)
        }

    @cached_property
    def inputs(self) -> list[str]:
        parts: list[Tracer | Shape] = [*self.tracers.values(), *self.modes_of]
        return [*dict.fromkeys(name for part in parts for name in part.inputs)]

    def __call__(self, params: Params, noise: Array | float | None = None) -> Evaluation:
        return self.of_designs(params, self.designs(params), noise)

    def of_designs(self, params: Params, designs: Mapping[str, Array], noise: Any) -> Evaluation:
        """The evaluation from designs that are known already, by the names of their data sets."""
        designs = {name: designs[name] for name in self.data}
        return self._evaluation(params, designs, self.conditional(designs, params), noise)

    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        designs = self.designs(params)
        conditional = self.conditional(designs, params)
        state = conditional.draw(0.0)
        shares = self._evaluation(params, designs, conditional, None).log_likelihoods
        squared = [*residuals(designs, state).values(), state[..., :-1]]
        return Evaluation(shares, self.coefficients(params, state)), squared

    def _evaluation(
        self, params: Params, designs: Mapping[str, Array], conditional: Conditional, noise: Any
    ) -> Evaluation:
        shares = {name: -0.5 * data.lost_chi2 for name, data in self.data.items()}
        common = conditional.log_evidence
        if len(designs) > 1:
            # Each data set answers for its own residual, and all alike for the weights' prior.
            for name, residual in residuals(designs, conditional.draw(0.0)).items():
                misfit = -0.5 * np.vecdot(residual, residual)
                shares[name], common = shares[name] + misfit, common - misfit
        drawn = {} if noise is None else self.coefficients(params, conditional.draw(noise))
        return Evaluation({n: share + common / len(designs) for n, share in shares.items()}, drawn)

    def designs(self, params: Params) -> dict[str, Array]:
        """For each data set, the matrix (..., n_modes + 1, n_data) from a state to the residual."""
        designs: dict[str, Array] = {}
        for name, data in self.data.items():
            terms = []
            for key in data.responses:
                shape = self.tracers[key.sample].shape
                rows = shape.by_mode(params, self.images(data, key, params))
                terms.append(self.modes_of[shape] @ rows if len(self.modes_of) > 1 else rows)
            designs[name] = reduce(np.add, terms)
            designs[name][..., -1, :] -= data.values + params.get(OFFSET + name, 0.0)
        return designs

    def images(self, data: WhitenedData, key: Statistic, params: Params) -> Array:
        """What each function of a shape adds through one statistic: (..., n_functions, n_data)."""
        distortion = self.tracers[key.sample].distortion(params)
        return self.multipoles[key].power(distortion, data.responses[key])

    def images_of(self, prefix: str, params: Params) -> Array:
        """What each function adds through one tracer, to the data of all sets in turn."""
        data, sizes = self.data[self.name_of(prefix)], [len(d.values) for d in self.data.values()]
        keys, place = (
            [k for k in data.responses if k.sample == prefix],
            [*self.data.values()].index(data),
        )
        images = reduce(np.add, (self.images(data, key, params) for key in keys))
        margins = sum(sizes[:place]), sum(sizes[place + 1 :])
        return np.pad(images, [(0, 0)] * (images.ndim - 1) + [margins])

    def conditional(self, designs: Mapping[str, Array], params: Params) -> Conditional:
        first, *others = designs.values()
        conditional = Conditional(np.concatenate([first, *others], axis=-1) if others else first)
        if not math.isfinite(conditional.log_evidence.sum()):
            ranges = ", ".join(f"{name} = {np.max(params[name]):g}" for name in self.inputs)
            raise BisqError(f"The likelihood is not finite near {ranges}. Narrow these priors.")
        return conditional

    def best_state(self, params: Params) -> Array:
        return self.conditional(self.designs(params), params).draw(0.0)

    def coefficients(self, params: Params, state: Array) -> dict[str, Array]:
        return {
            shape.prefix: shape.coefficients(params, state.dot(picking))
            for shape, picking in self.modes_of.items()
        }

    @cached_property
    def feature_names(self) -> list[str]:
        """The parameters that only widen the prior of some free modes."""
        return [
            shape.feature_name for shape in self.modes_of if shape.feature_name and shape.n_free
        ]

    def widths(self, params: Params) -> Array:
        """The factor on each row of a design, for one batch axis."""
        widths = np.ones((len(params[self.inputs[0]]), self.n_modes + 1))  # type: ignore[arg-type]
        for shape, picking in self.modes_of.items():
            if shape.feature_name in self.feature_names:
                widths[:, picking @ shape.prior.is_feature > 0] = np.c_[params[shape.feature_name]]
        return widths

    def remoteness(self, params: Params, count: int) -> Array:
        """How far the farthest q∥ or q⊥ of each point lies from its mean over the points."""
        remoteness = np.zeros(count)
        for prefix in [p for data in self.data.values() for p in data.observation.prefixes]:
            for q in self.tracers[prefix].distortion(params).dilations:
                remoteness = np.maximum(remoteness, np.abs(q - np.sum(q) / max(np.size(q), 1)))
        return remoteness

    def is_out_of_reach(self, params: Params) -> Any:
        outside: Any = False
        for prefix, tracer in self.tracers.items():
            low, high = self.reach[prefix]
            d = tracer.distortion(params)
            # The cubes of q∥ and q⊥, which are defined for negative parameters too.
            for cube in (d.q**3 * d.alpha_ap**2, d.q**3 / d.alpha_ap):
                outside = outside | (cube < low**3) | (cube > high**3) | (cube != cube)
        return outside

    def prediction(self, name: str, params: Params, coefficients: Mapping[str, Array]) -> Array:
        """The model of one data set without its broadband, like its observation's `values`."""
        observation, theories = self.data[name].observation, {}
        for key in observation.statistics:
            tracer = self.tracers[key.sample]
            row = coefficients[tracer.shape.prefix][..., None, :]
            theories[key] = (row @ self.multipoles[key](tracer.distortion(params)))[..., 0, :]
        return observation.placed(theories)

    def name_of(self, prefix: str) -> str:
        """The data set that holds a tracer."""
        return next(name for name, data in self.data.items() if prefix in data.observation.prefixes)

    def alone(self, prefix: str) -> "Clustering":
        """One tracer's likelihood, as if no other had been measured."""
        name = self.name_of(prefix)
        data = self.data[name]
        if len(data.observation.prefixes) > 1:
            data = WhitenedData.of(data.observation.only([prefix]), self.multipoles, data.inflation)
        return Clustering({prefix: self.tracers[prefix]}, self.multipoles, {name: data})

    def of_data(self, names: Collection[str]) -> "Clustering":
        """Some data sets, with the state of the whole term."""
        data = {name: each for name, each in self.data.items() if name in names}
        tracers = {p: self.tracers[p] for each in data.values() for p in each.observation.prefixes}
        part = Clustering(tracers, self.multipoles, data)
        part.modes_of, part.mode_names = self.modes_of, self.mode_names
        return part

    def with_data(self, name: str, data: WhitenedData) -> "Clustering":
        return Clustering(self.tracers, self.multipoles, {**self.data, name: data})

    def with_values(self, values: Mapping[str, Array]) -> "Clustering":
        data = {}
        for name, old in self.data.items():
            (white,), (lost,) = old.of_others(values[name][None])
            observation = old.observation.with_values(values[name])
            data[name] = replace(old, observation=observation, values=white, lost_chi2=float(lost))
        return Clustering(self.tracers, self.multipoles, data)

    @property
    def chi2_tolerance(self) -> float:
        """They may have other quadratures, and have reduced the data onto another basis."""
        reductions = filter(None, (data.observation.reduce for data in self.data.values()))
        return 0.02 + sum(
            10.0 if options.mocks is not None else 2.0 if options.size else 2 * options.tolerance
            for options in reductions
        )


def residuals(designs: Mapping[str, Array], state: Array) -> dict[str, Array]:
    return {name: (state[..., None, :] @ design)[..., 0, :] for name, design in designs.items()}


def count_parameters(tracers: Collection[Tracer], priors: Priors) -> int:
    """For the Percival factor. Weights that a prior holds are left out, which errs wide."""
    names = {name for tracer in tracers for name in tracer.inputs}
    n_flat = sum(t.shape.prior.basis.size for t in tracers if t.shape.prior.is_flat)
    return sum(bool(priors.sampled_dependencies(name)) for name in names) + n_flat


def _projected(
    tracer: Tracer, observation: Observation, priors: Priors
) -> dict[Statistic, Multipoles]:
    """A tracer's model of each of its statistics, if that model holds wherever they reach."""
    measurement, prior, prefix = observation.measurement, tracer.shape.prior, tracer.prefix
    tracer.require_model(distances_in(measurement, prefix))
    if not {parent.prefix for parent in tracer.parents} <= {*observation.prefixes}:
        raise BisqError(
            f"The cross {prefix} shares its galaxies with its two samples. Give one `covariance` "
            "of all three, beside `samples`."
        )
    cause = against_smooth_shape(tracer.options, measurement, prefix, observation.broadband)
    if cause and tracer.has("f_sigma8"):
        raise BisqError(
            f"`growth: true` would be biased here, since {cause}. It needs ξ before "
            "reconstruction, above 50 Mpc/h, with at most a constant as its broadband."
        )
    is_rigid = leaves_smooth_shape(measurement, prefix, observation.broadband)
    if cause and is_rigid and tracer.shape.is_cosmological:
        raise BisqError(
            f"`full_shape: true` would be biased here, since {cause}. Leave `broadband` out, so "
            "that the usual one takes the smooth part and the cosmology sets the wiggles."
        )
    span = tracer.span(priors)
    return {
        key: remembered(observable.multipoles, prior, points, window, span)
        for key, (observable, points, window) in binnings(measurement, prefix).items()
    }
