"""A tracer that sees a shape of ξ_lin: from named parameters to the physics."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis.scales import Scales
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.cosmology import Universe
from cobaya_bisq.inference.options import TracerOptions, prefixed
from cobaya_bisq.inference.parameters import PARAMETERS, SCALES, label, shift_prior
from cobaya_bisq.inference.priors import Distribution, Params, Priors
from cobaya_bisq.inference.shape import Shape
from cobaya_bisq.measurement import Window, WindowMatrix
from cobaya_bisq.physics.bins import Bins
from cobaya_bisq.physics.correlation import CorrelationMultipoles
from cobaya_bisq.physics.fourier import SpectrumMultipoles
from cobaya_bisq.physics.functions import tabulated_xi
from cobaya_bisq.physics.growth import quoted_variances
from cobaya_bisq.physics.power import Distortion, Multipoles

Limits = Mapping[str, tuple[float, float]]

_MARGIN = 1.25  # how far the tabulated dilations reach beyond those that the priors allow


class Tracer:
    """One redshift bin or tracer, which users call a sample.

    Its distances and scales take the prefix `geometry`. Of the tracers that share one, that which
    `is_lead` stands for all. If it `has_cosmology`, the inputs in `implied` follow from that.
    """

    def __init__(
        self,
        prefix: str,
        options: TracerOptions,
        shape: Shape,
        geometry: str,
        is_lead: bool,
        has_cosmology: bool = False,
    ) -> None:
        self.prefix, self.options, self.shape = prefix, options, shape
        self.geometry, self.is_lead = geometry, is_lead
        self.r_drag = shape.prior.r_drag
        self.smoothing = options.smoothing if options.reconstruction == "reciso" else None
        priors = {
            base: prior
            for base, row in PARAMETERS.items()
            if options.has_multipoles and row.prior and (prior := row.prior(options, shape.prior))
        }
        self._inputs = {base: self.name(base) for base in priors}
        self.inputs, self.has_cosmology = [*self._inputs.values()], has_cosmology
        self.default_priors = {self.name(base): prior for base, prior in priors.items()}
        # What a cosmology sets, with the priors that it would have without one.
        self.implied = {
            name: self.default_priors.pop(name)
            for name in (self.name("r_d"), self.name("alpha_ap"))
            if has_cosmology and name in self.inputs
        }
        self._absent = {
            base: row.absent for base, row in PARAMETERS.items() if row.absent is not None
        }
        self._absent["r_d"] = self.r_drag
        self._shift_slope = shift_prior(options).slope if options.has_two_shifts else 0.0
        self._fiducial = None
        if options.fiducial is not None and options.z_eff is not None:
            horizon = options.fiducial.r_drag * options.fiducial.h
            self._fiducial = (horizon, *options.fiducial.distances(options.z_eff))
        if has_cosmology and not (self._fiducial and options.has_multipoles):
            raise BisqError(
                "A cosmology needs each sample's `reconstruction`, its `z_eff`, and the `fiducial` "
                "that turned its redshifts into separations."
            )

        # A chain holds no NaN, so a scale that a draw lacks is flagged and takes the prior mean's.
        mean = shape.prior.scales(np.eye(shape.prior.n_modes + 1)[-1])
        self._stand_ins = np.nan_to_num(mean)
        derived = self._derived(dict.fromkeys(self.inputs, 1.0), mean)
        self._outputs = {base: self.name(base) for base in PARAMETERS if base in derived}
        self._growth = {"f_sigma8": self.name("f_sigma8")} if options.has_growth else {}
        self.derived_names = [*self._outputs.values(), *self._growth.values()]
        self.labels = {
            name: label(PARAMETERS[base].latex, self._prefix_of(base))
            for base, name in (self._inputs | self._outputs | self._growth).items()
        }

    def name(self, base: str) -> str:
        return prefixed(self._prefix_of(base), base)

    def _prefix_of(self, base: str) -> str:
        return self.geometry if PARAMETERS[base].owner == "geometry" else self.prefix

    def has(self, base: str) -> bool:
        return base in self._inputs or base in self._outputs or base in self._growth

    def value(self, params: Params, base: str) -> Batched:
        """An input of the model. Only one that this model lacks takes a value of its own."""
        if base not in self._inputs:
            return self._absent[base]
        try:
            return params[self._inputs[base]]
        except KeyError as name:
            raise BisqError(f"The parameter {name} is missing from: {', '.join(params)}.") from None

    def unlinked(self, priors: Priors) -> Priors:
        """Those of its inputs, with the usual wide ones in place of any cosmology."""
        flat = {name: Distribution.flat(p["min"], p["max"]) for name, p in self.implied.items()}
        return priors.sampling(flat).restricted(self.inputs)

    def seen_in(self, universe: Universe, name: str) -> Batched:
        """One of the `implied` inputs."""
        assert self._fiducial is not None
        assert self.options.z_eff is not None
        (_, d_m, d_h, d_v), true = self._fiducial, universe.distances(self.options.z_eff)
        if name == self.name("r_d"):
            return universe.r_drag * d_v / true.D_V
        return (true.D_H / d_h) / (true.D_M / d_m)

    def growth(self, params: Params, coefficients: Array) -> dict[str, Batched]:
        """fσ8 = β × bσ8, if it is measured."""
        if not self._growth:
            return {}
        variance = self.value(params, "amplitude") * (coefficients @ self._variances)
        return {
            self.name("f_sigma8"): self.value(params, "beta") * np.sqrt(np.maximum(variance, 0))
        }

    @cached_property
    def _variances(self) -> Array:
        return quoted_variances(self.shape.prior.functions, self.r_drag)

    def dilation(self, params: Params) -> Batched:
        """q: a separation in the data's coordinates, times q, is one in the basis's."""
        return self.r_drag / self.value(params, "r_d")

    def shifts(self, params: Params) -> tuple[Batched, Batched]:
        """A_iso and A_ap of mode coupling."""
        shift = self.value(params, "mode_coupling")
        return shift, self._shift_slope * shift + self.value(params, "mode_coupling_ap")

    def distortion(self, params: Params) -> Distortion:
        shift, ap_shift = self.shifts(params)
        smearing = ("sigma_perp", "sigma_par") if self.options.is_anisotropic else ("sigma",) * 2
        return Distortion(
            amplitude=self.value(params, "amplitude"),
            beta=self.value(params, "beta"),
            sigma_perp=self.value(params, smearing[0]),
            sigma_par=self.value(params, smearing[1]),
            # exp(A ∂/∂ln s) is a dilation, so mode coupling costs nothing to apply.
            q=self.dilation(params) * math.e**shift,
            alpha_ap=self.value(params, "alpha_ap") * math.e**ap_shift,
            B_1=self.value(params, "B_1"),
            B_v=self.value(params, "B_v"),
            sigma_s=self.value(params, "sigma_s"),
        )

    def derived(self, params: Params, scales: Scales) -> dict[str, Batched]:
        """The values of `derived_names`, given the scales of Σ w_i b_i."""
        values = self._derived(params, scales)
        return {name: values[base] for base, name in self._outputs.items()}

    def _derived(self, params: Params, scales: Scales) -> dict[str, Batched]:
        r_d = self.value(params, "r_d")
        found = np.array(scales).T
        exists = found > 0
        apparent = np.where(exists, found, self._stand_ins).T * (r_d / self.r_drag)
        values: dict[str, Batched] = dict(zip(SCALES, apparent, strict=True))
        values["has_feature"], *_, values["has_zc"] = exists.T.astype(float)
        if self._fiducial is None:
            return values
        horizon, d_m, d_h, d_v = self._fiducial
        r_lp = values["r_lp"]  # with flat weights, 0 stands in for one that is missing
        values["DV_over_rlp"] = (
            d_v / r_lp if self._stand_ins[0] else exists.T[0] * d_v / np.maximum(r_lp, 1)
        )
        if "r_d" in self._inputs:
            values |= {"alpha_iso": horizon / r_d, "DV_over_rd": d_v / r_d}
        if "r_d" in self._inputs and "alpha_ap" in self._inputs:
            alpha_ap = self.value(params, "alpha_ap")
            across, along = alpha_ap ** (-1 / 3) / r_d, alpha_ap ** (2 / 3) / r_d
            values |= {"alpha_par": horizon * along, "alpha_perp": horizon * across}
            values |= {"DM_over_rd": d_m * across, "DH_over_rd": d_h * along}
        return values

    def require_multipoles(self, ells: Sequence[int] = ()) -> None:
        if not self.options.has_multipoles:
            raise BisqError(
                "Multipoles need the theory's `reconstruction`: none, recsym or reciso. It sets "
                "the smearing, and whether the feature is shifted."
            )
        if any(ell % 2 for ell in ells):
            raise BisqError(f"`ells` is {list(ells)}, but the model has even multipoles only.")
        if not self.options.is_anisotropic and any(ells):
            raise BisqError(f"`model: {self.options.model}` has a monopole only. Set `ells: [0]`.")

    def multipoles(
        self, observable: str, bins: Bins, window: Window | None, limits: Limits
    ) -> Multipoles:
        """The multipoles of the prior's functions, for any parameters within `limits`."""
        for name in (self.name("r_d"), self.name("alpha_ap")):
            if name in self.inputs and not limits[name][0] > 0:
                raise BisqError(
                    f"{name} must be positive, but may be {limits[name][0]:g}. Narrow its prior."
                )
        ends = np.array([*itertools.product(*(limits[name] for name in self.inputs))])
        corners = self.distortion(dict(zip(self.inputs, ends.T, strict=True)))
        dilations = np.append(*corners.dilations)
        q_min, q_max = float(dilations.min()), float(dilations.max())
        sigma = float(np.abs(np.append(corners.sigma_perp, corners.sigma_par)).max())
        reach = min(q_min, 1) / _MARGIN, max(q_max, 1) * _MARGIN
        prior, is_isotropic = self.shape.prior, not self.options.is_anisotropic
        split = prior.split_spectra if self.options.has_fingers else None
        if observable == "pk":
            return SpectrumMultipoles(
                split or prior.spectra,
                bins,
                window,
                smoothing=self.smoothing,
                reach=reach,
                is_isotropic=is_isotropic,
            )
        assert window is None or isinstance(window, WindowMatrix)
        self.require_coverage(
            Bins(window.ell, window.edges) if window else bins, q_min, q_max, sigma
        )
        return CorrelationMultipoles(
            split.radial if split else prior.functions,
            bins,
            window,
            smoothing=self.smoothing,
            # RecIso's filter spreads the Kaiser term too, which is a small part of the signal.
            max_sigma=math.hypot(sigma, self.smoothing or 0),
            reach=reach,
            is_isotropic=is_isotropic,
            smooth=tabulated_xi(split.smooth) if split and split.smooth else None,
        )

    def require_coverage(self, bins: Bins, q_min: float, q_max: float, sigma: float) -> None:
        # The inner functions stand in below the range, so less margin is needed there.
        r_min, r_max = self.shape.prior.r_range
        low, high = (r_min + sigma) / q_min, (r_max - 2 * sigma) / q_max
        s_min, s_max = bins.edges.min(), bins.edges.max()
        if s_min < low or s_max > high:
            raise BisqError(
                f"The bins span {s_min:g} to {s_max:g} Mpc/h, but with dilations of {q_min:.2f} to "
                f"{q_max:.2f} and smearing up to {sigma:.1f} Mpc/h, a basis on [{r_min:g}, "
                f"{r_max:g}] covers only {low:.1f} to {high:.1f}. Narrow `s_range`, narrow the "
                "priors of r_d, alpha_ap and the smearing, or use a basis with a wider range."
            )
