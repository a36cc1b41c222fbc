"""A tracer that sees a shape of ξ_lin: from named parameters to the physics."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis.scales import Scales
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.options import TracerOptions, prefixed
from cobaya_bisq.model.parameters import (
    COMMON,
    OWN,
    PARAMETERS,
    SCALES,
    bin_priors,
    label,
    shift_prior,
)
from cobaya_bisq.model.priors import Distribution, Params, Priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.observables import Span
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.physics.growth import quoted_variances
from cobaya_bisq.physics.power import Distortion

_MARGIN = 1.25  # how far the tabulated dilations reach beyond those that the priors allow
_CLUSTERING = [base for base, row in PARAMETERS.items() if row.owner == "tracer" and row.prior]
NEEDS_PLACE = (
    "A cosmology needs each sample's `reconstruction`, its `z_eff`, and the `fiducial` that turned "
    "its redshifts into separations."
)


class Tracer:
    """One redshift bin or tracer, which users call a sample.

    Its distances and scales take the prefix `geometry`. Of the tracers that share one, that which
    `is_lead` stands for all. If it `has_cosmology`, that sets the inputs in `implied`. A
    cross-correlation takes its clustering from two `parents`.
    """

    def __init__(
        self,
        prefix: str,
        options: TracerOptions,
        shape: Shape,
        geometry: str,
        is_lead: bool,
        has_cosmology: bool,
        parents: Sequence["Tracer"] = (),
    ) -> None:
        self.prefix, self.options, self.shape = prefix, options, shape
        self.geometry, self.is_lead, self.has_cosmology = geometry, is_lead, has_cosmology
        self.r_drag, self.z = shape.prior.r_drag, options.z_eff or 0.0
        self.parents, self.distance = parents, "DM" if options.is_transverse else "DV"
        self.smoothing = options.smoothing if options.reconstruction == "reciso" else None
        priors = {
            base: prior
            for base, row in PARAMETERS.items()
            if options.has_multipoles and row.prior and (prior := row.prior(options, shape.prior))
            if not (parents and base in _CLUSTERING and base != "amplitude_ratio")
        }
        self._inputs = {base: self.name(base) for base in priors}
        by_bin = dict(enumerate(bin_priors(options), 1))
        self.ratios = {prefixed(prefix, f"log_ratio_{n}"): rf"\ln R_{{{n}}}" for n in by_bin}
        inherited = [p.name(base) for p in parents for base in _CLUSTERING if p.has(base)]
        self.inputs = [*self._inputs.values(), *self.ratios, *inherited]
        self.default_priors = {self.name(base): prior for base, prior in priors.items()}
        self.default_priors |= dict(zip(self.ratios, by_bin.values(), strict=True))
        # With the priors that they would have without a cosmology.
        self.implied = {
            self.name(base): self.default_priors.pop(self.name(base))
            for base in ("r_d", "alpha_ap")
            if has_cosmology and base in priors
        }
        self._absent = {b: row.absent for b, row in PARAMETERS.items() if row.absent is not None}
        self._absent["r_d"] = self.r_drag
        self._shift_slope = shift_prior(options).slope if options.has_two_shifts else 0.0
        sizes = *(options.systematic or (0, 0)), *(options.common_systematic or (0, 0))
        self.systematic = {
            b: size for b, size in zip(OWN + COMMON, sizes, strict=True) if b in priors
        }
        # The fiducial cosmology's distances and sound horizon, in Mpc/h.
        self.fiducial = options.fiducial.distances(self.z) if options.fiducial else None
        self.horizon = options.fiducial.r_drag * options.fiducial.h if options.fiducial else None
        if has_cosmology and not (self.fiducial and options.has_multipoles):
            raise BisqError(NEEDS_PLACE)

        # A chain holds no NaN, so a scale that a draw lacks is flagged and takes the prior mean's.
        mean = np.eye(shape.prior.n_modes + 1)[-1]
        self._stand_ins = np.nan_to_num(scales := shape.prior.scales(mean))
        derived = self._derived(dict.fromkeys(self.inputs, 1.0), mean, scales)
        self._outputs = {base: self.name(base) for base in PARAMETERS if base in derived}
        self.derived_names = [*self._outputs.values()]
        self.labels = {
            name: label(PARAMETERS[base].latex, self._prefix_of(base))
            for base, name in (self._inputs | self._outputs).items()
        } | {name: label(latex, prefix) for name, latex in self.ratios.items()}

    @property
    def follows_model(self) -> bool:
        """Whether a cosmology, or a user's own model, sets its distances or its shape."""
        return self.has_cosmology or self.shape.is_cosmological

    @property
    def alpha(self) -> str:
        """The name of the fiducial r_d over its own."""
        return "alpha_perp" if self.options.is_transverse else "alpha_iso"

    @property
    def fiducial_distance(self) -> float:
        return getattr(self.fiducial, f"D_{self.distance[1]}")

    def name(self, base: str) -> str:
        return prefixed(self._prefix_of(base), base)

    def _prefix_of(self, base: str) -> str:
        return {"geometry": self.geometry, "survey": ""}.get(PARAMETERS[base].owner, self.prefix)

    def has(self, base: str) -> bool:
        return base in self._inputs or base in self._outputs

    def value(self, params: Params, base: str) -> Batched:
        """An input of the model. Only one that this model lacks takes a value of its own."""
        if base not in self._inputs:
            return self._absent[base]
        try:
            return params[self._inputs[base]]
        except KeyError as name:
            raise BisqError(f"The parameter {name} is missing from: {', '.join(params)}.") from None

    def free_priors(self, priors: Priors) -> Priors:
        """The priors of its inputs. Where a cosmology sets r_d and α_AP, those get defaults."""
        defaults = {name: Distribution.of(prior) for name, prior in self.implied.items()}
        return priors.with_sampled(defaults).restricted(self.inputs)

    def geometry_in(self, universe: Universe) -> dict[str, Batched]:
        """The values of the `implied` inputs."""
        if not (self.implied and self.fiducial):
            return {}
        (d_m, d_h, d_v), true = self.fiducial, universe.distances(self.z)
        scale = d_m / true.D_M if self.options.is_transverse else d_v / true.D_V
        values = universe.r_drag * scale, (true.D_H / d_h) / (true.D_M / d_m)
        return dict(zip(self.implied, values, strict=False))

    def dilation(self, params: Params) -> Batched:
        """q: a separation in the data's coordinates, times q, is one in the basis's."""
        return self.r_drag / self.value(params, "r_d")

    def shifts(self, params: Params) -> tuple[Batched, Batched]:
        """Of ln q and ln α_AP: A_iso and A_ap of mode coupling, and any systematic errors."""
        shifts: dict[str, Batched] = {"iso": 0.0, "ap": 0.0}
        for tracer in (tracers := self.parents or [self]):
            shift, rest = (tracer.value(params, b) for b in ("mode_coupling", "mode_coupling_ap"))
            shifts["iso"] += shift / len(tracers)
            shifts["ap"] += (tracer._shift_slope * shift + rest) / len(tracers)
        for base, size in self.systematic.items():
            axis = base.partition("_")[2]
            shifts[axis] = shifts[axis] + size * self.value(params, base)
        return shifts["iso"], shifts["ap"]

    @property
    def systematics(self) -> str:
        """Its systematic errors, in words."""
        return ", ".join(
            f"{100 * size:g}% in alpha_{base.partition('_')[2]}" + " (common)" * (base in COMMON)
            for base, size in self.systematic.items()
        )

    def distortion(self, params: Params) -> Distortion:
        shift, ap_shift = self.shifts(params)
        return Distortion(
            # exp(A ∂/∂ln s) is a dilation, so mode coupling costs nothing to apply.
            q=self.dilation(params) * math.e**shift,
            alpha_ap=self.value(params, "alpha_ap") * math.e**ap_shift,
            by_bin=[np.exp(params[name]) for name in self.ratios] or None,
            **(self._crossed(params) if self.parents else self._clustering(params)),
        )

    def _clustering(self, params: Params) -> dict[str, Any]:
        across = "sigma_perp" if self.options.has_flows else "sigma"
        along = "sigma_par" if self.options.is_anisotropic else across
        values = {b: self.value(params, b) for b in ("amplitude", "beta", "B_1", "B_v", "sigma_s")}
        values["sigma_perp"], values["sigma_par"] = (self.value(params, b) for b in (across, along))
        return values

    def _crossed(self, params: Params) -> dict[str, Any]:
        """Each parent's Kaiser factor, their mean squared smearing, and the mean amplitude."""
        first, second = (parent._clustering(params) for parent in self.parents)
        values = first | {f"second_{base}": second[base] for base in ("beta", "B_1", "B_v")}
        for base in ("sigma_perp", "sigma_par", "sigma_s"):
            values[base] = ((first[base] ** 2 + second[base] ** 2) / 2) ** 0.5
        mean = abs(first["amplitude"] * second["amplitude"]) ** 0.5
        return values | {"amplitude": self.value(params, "amplitude_ratio") * mean}

    def derived(self, params: Params, coefficients: Array, scales: Scales) -> dict[str, Batched]:
        """The values of `derived_names`, given its shape's coefficients and their scales."""
        values = self._derived(params, coefficients, scales)
        return {name: values[base] for base, name in self._outputs.items()}

    def _derived(self, params: Params, coefficients: Array, scales: Scales) -> dict[str, Batched]:
        r_d, lengths = self.value(params, "r_d"), np.array(scales).T
        exists = lengths > 0
        apparent = np.where(exists, lengths, self._stand_ins).T * (r_d / self.r_drag)
        values: dict[str, Batched] = dict(zip(SCALES, apparent, strict=True))
        values["has_feature"], *_, values["has_zc"] = exists.T.astype(float)
        if self.options.has_growth:  # fσ8 = β × bσ8
            variance = self.value(params, "amplitude") * (coefficients @ self._variances)
            values["f_sigma8"] = self.value(params, "beta") * np.sqrt(np.maximum(variance, 0))
        if self.fiducial:
            length, r_lp = self.fiducial_distance, values["r_lp"]
            # With flat weights, 0 stands in for a linear point that is missing.
            values[f"{self.distance}_over_rlp"] = (
                length / r_lp if self._stand_ins[0] else exists.T[0] * length / np.maximum(r_lp, 1)
            )
        return values | self.distances(params)

    def distances(self, params: Params) -> dict[str, Batched]:
        """The dilations and the distances over r_d, as far as this model has them."""
        if not (self.fiducial and self.horizon and "r_d" in self._inputs):
            return {}
        (d_m, d_h, _), horizon, r_d = self.fiducial, self.horizon, self.value(params, "r_d")
        values = {self.alpha: horizon / r_d}
        values[f"{self.distance}_over_rd"] = self.fiducial_distance / r_d
        if "alpha_ap" in self._inputs:
            alpha_ap = self.value(params, "alpha_ap")
            across, along = alpha_ap ** (-1 / 3) / r_d, alpha_ap ** (2 / 3) / r_d
            values |= {"alpha_par": horizon * along, "alpha_perp": horizon * across}
            values |= {"DM_over_rd": d_m * across, "DH_over_rd": d_h * along}
        return values

    @cached_property
    def _variances(self) -> Array:
        return quoted_variances(self.shape.prior.functions, self.r_drag)

    def require_model(self, distances: Collection[str] = ()) -> None:
        """Refuse to predict data that measure these distances, unless the options allow it."""
        if not self.options.has_multipoles:
            raise BisqError(
                "Multipoles need the theory's `reconstruction`: none, recsym or reciso. It sets "
                "the smearing, and whether the feature is shifted."
            )
        if distances and self.options.is_transverse != (set(distances) == {"DM"}):
            raise BisqError("`model: transverse` goes with w(θ), and no other. Leave `model` out.")
        if not self.options.has_flows and set(distances) - {"DV"}:
            raise BisqError(f"`model: {self.options.model}` has a monopole only. Set `ells: [0]`.")

    def span(self, priors: Priors) -> Span:
        """Of all distortions that these priors allow."""
        priors = self.free_priors(priors)
        for name in (self.name("r_d"), self.name("alpha_ap")):
            if name in self.inputs and not (low := priors.limits[name][0]) > 0:
                raise BisqError(f"{name} must be positive, but may be {low:g}. Narrow its prior.")
        corners = self.distortion(priors.extremes())
        dilations = np.append(*corners.dilations)
        return Span(
            (float(np.nanmin(dilations)), float(np.nanmax(dilations))),
            float(np.nanmax(np.abs(np.append(corners.sigma_perp, corners.sigma_par)))),
            self.smoothing,
            not self.options.has_flows,
            self.options.has_fingers,
            _MARGIN,
            getattr(self.options.fiducial, "Omega_m", None) if self.options.is_transverse else None,
        )
