"""The likelihood of whitened data, with the weights integrated out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import orth

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.inference.model import shapes_of
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.priors import Params
from cobaya_bisq.inference.shape import Shape
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.physics.power import Multipoles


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


class Evaluation(NamedTuple):
    """The log-likelihood of each data set by its name, and the coefficients of each shape."""

    log_likelihoods: dict[str, Batched]
    coefficients: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Data sets, by name, that cannot be fitted apart because they share a shape.

    A `state` is the free modes of each shape in turn, and then a 1 that multiplies their means.
    """

    tracers: Mapping[str, Tracer]
    multipoles: Mapping[Statistic, Multipoles]
    data: Mapping[str, WhitenedData]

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
    def n_modes(self) -> int:
        return sum(shape.n_free for shape in self.modes_of)

    @cached_property
    def mode_names(self) -> list[str]:
        """The parameters of `weights: sampled` that stand for the `noise` of a call."""
        return [name for shape in self.modes_of for name in shape.mode_names[: shape.n_free]]

    @cached_property
    def inputs(self) -> list[str]:
        own = [name for tracer in self.tracers.values() for name in tracer.inputs]
        return [*dict.fromkeys(own + [name for shape in self.modes_of for name in shape.inputs])]

    @cached_property
    def reach(self) -> dict[str, tuple[float, float]]:
        """The dilations that are tabulated for each tracer."""
        return {key.sample: own.power.reach for key, own in self.multipoles.items()}

    def __call__(self, params: Params, noise: Array | float | None = None) -> Evaluation:
        """The weights are drawn from their conditional if `noise`, (..., n_modes), is given."""
        designs = self.designs(params)
        conditional = self.conditional(designs, params)
        log_likelihoods = {name: -0.5 * data.lost_chi2 for name, data in self.data.items()}
        common = conditional.log_evidence
        if len(designs) > 1:
            # Each data set answers for its own residual, and all alike for the weights' prior.
            for name, residual in residuals(designs, conditional.draw(0.0)).items():
                own = -0.5 * np.vecdot(residual, residual)
                log_likelihoods[name] += own
                common = common - own
        shares = {name: own + common / len(designs) for name, own in log_likelihoods.items()}
        if noise is None:
            return Evaluation(shares, {})
        return Evaluation(shares, self.coefficients(params, conditional.draw(noise)))

    def designs(self, params: Params) -> dict[str, Array]:
        """For each data set, the matrix (..., n_modes + 1, n_data) from a state to the residual."""
        designs: dict[str, Array] = {}
        for name, data in self.data.items():
            terms = []
            for key in data.responses:
                shape = self.tracers[key.sample].shape
                own = shape.by_mode(params, self.images(data, key, params))
                terms.append(self.modes_of[shape] @ own if len(self.modes_of) > 1 else own)
            designs[name] = reduce(np.add, terms)
            designs[name][..., -1, :] -= data.values
        return designs

    def images(self, data: WhitenedData, key: Statistic, params: Params) -> Array:
        """What each function of a shape adds through one statistic: (..., n_functions, n_data)."""
        distortion = self.tracers[key.sample].distortion(params)
        return self.multipoles[key].power(distortion, data.responses[key])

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

    def is_out_of_reach(self, params: Params) -> Any:
        """Whether a point lies so far out in an unbounded prior that it has no likelihood."""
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
            own = coefficients[tracer.shape.prefix][..., None, :]
            theories[key] = (own @ self.multipoles[key](tracer.distortion(params)))[..., 0, :]
        return observation.placed(theories)

    def name_of(self, prefix: str) -> str:
        """The data set that holds a tracer."""
        return next(name for name, data in self.data.items() if prefix in data.observation.prefixes)

    def alone(self, prefix: str) -> "Likelihood":
        """One tracer's likelihood, as if no other had been measured."""
        name = self.name_of(prefix)
        data = self.data[name]
        if len(data.observation.prefixes) > 1:
            data = WhitenedData.of(data.observation.only([prefix]), self.multipoles, data.inflation)
        return Likelihood({prefix: self.tracers[prefix]}, self.multipoles, {name: data})

    def with_data(self, name: str, data: WhitenedData) -> "Likelihood":
        return replace(self, data={**self.data, name: data})


def residuals(designs: Mapping[str, Array], state: Array) -> dict[str, Array]:
    return {name: (state[..., None, :] @ design)[..., 0, :] for name, design in designs.items()}
