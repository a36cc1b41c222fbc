"""Whether the data can see the error of a network or a basis that stands for a model's ξ_lin."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.checks.policy import POSTERIOR, Problem
from cobaya_bisq.inference.observation import binnings
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.model.bao import shapes_of
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.physics.alignment import knots
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import Spec

# The root of the χ² of an error. No parameter moves by more σ than that, and most by far less.
MOST_COARSE = 0.5


class Sensitivity:
    """The size in σ of an error of a shape's ξ_lin, in all data that see it at the best fit."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self._responses = posterior, dict[Shape, Array]()

    def __call__(self, shape: Shape, errors: Array) -> Array:
        """Of one error at the basis's `knots`, or of each row."""
        if shape not in self._responses:
            self._responses[shape] = np.hstack([*self._of_each_data_set(shape)])
        return np.linalg.norm(errors @ self._responses[shape], axis=-1)

    def _of_each_data_set(self, shape: Shape) -> Iterator[Array]:
        posterior, r = self._posterior, knots(shape.prior.basis)
        yield np.zeros((len(r), 0))
        hats = RadialFunctions.tabulate(partial(_hats, r), 0, r[-1])
        spectra = LinearSpectra([fiducial_spectrum()], np.zeros((1, len(r))), hats)
        for observation in posterior.observations.values():
            seen = {}
            for key, (observable, points, window) in binnings(observation.measurement).items():
                if (tracer := posterior.tracers[key.sample]).shape is shape:
                    best = tracer.distortion(posterior.part_of(key.sample).best_fit)
                    low, high = sorted(map(float, best.dilations))
                    span = tracer.span(posterior.priors)._replace(
                        dilations=(low, high), margin=1.02
                    )
                    seen[key] = observable.project(spectra, points, window, span)(best)
            if seen:
                yield observation.whiten(observation.placed(seen))


def of_own_model(spec: Spec) -> Iterator[Problem]:
    """From its network's errors on the models that were kept out of its training."""
    if not (spec.emulation and (model := spec.emulation.basis.model)):
        return
    posterior = spec.posterior_for_checks
    sensitivity, errors = Sensitivity(posterior), np.array(model.errors)
    shapes = [shape for shape in shapes_of(posterior.tracers.values()) if shape.is_cosmological]

    def size(errors: Array) -> float:
        return float(np.sqrt(sum(np.mean(sensitivity(shape, errors) ** 2) for shape in shapes)))

    if (total := size(errors)) > MOST_COARSE:
        # No weights could mend what lies outside the span of the functions.
        basis = spec.emulation.basis
        r = knots(basis)[inside := knots(basis) >= basis.r[0]]
        outside = np.zeros_like(errors)
        outside[:, inside] = errors[:, inside] - basis.fit(r, errors[:, inside]) @ basis(r)
        remedy = "Its network is at fault: train on more models, or on narrower ranges."
        if size(outside) > total / 2:
            remedy = (
                "Its functions are at fault: raise `size` and `nnb.steps`, or narrow the ranges."
            )
        yield Problem(
            "coarse_model",
            f"COARSE MODEL: these data see the errors of your basis at {total:.1f}σ (limit "
            f"{MOST_COARSE}), which could bias a parameter by as much. {remedy}",
            POSTERIOR,
        )


def _hats(r: Array, at: Array) -> Array:
    """The weight of each knot `r` in a linear interpolation."""
    return (1 - np.abs(at - r[:, None]) / r[1]).clip(0)
