"""One redshift bin or tracer: from its named parameters to a distortion and derived values."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.multipoles import Bins, Distortion, MultipoleOperator
from cobaya_bisq.model.options import SampleOptions, prefixed
from cobaya_bisq.model.parameters import LABELS, default_priors
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.scales import Scales

Params = Mapping[str, float]
Limits = Mapping[str, tuple[float, float]]

SCALE_NAMES = ("r_lp", "r_peak", "r_dip", "r_infl", "r_zc")


class Sample:
    def __init__(self, prefix: str, options: SampleOptions, shape: Shape) -> None:
        self.prefix, self.options, self.shape = prefix, options, shape
        priors = default_priors(options, shape)
        self.priors = {self.name(base): prior for base, prior in priors.items()}
        self.r_drag = shape.basis.reference.r_drag if shape.basis.reference else 100.0
        self._smoothing = options.smoothing if options.reconstruction == "reciso" else None
        anisotropic = options.model == "anisotropic"
        sigmas = ("sigma_perp", "sigma_par") if anisotropic else ("sigma", "sigma")
        # Each input of `distortion`, with its value where this model leaves it out.
        neutral = [("amplitude", 1.0), ("beta", 0.0), *((name, 0.0) for name in sigmas)]
        neutral += [("r_d", self.r_drag), ("alpha_ap", 1.0)]
        neutral += [("mode_coupling", 0.0), ("B_1", 0.0), ("B_v", 0.0)]
        self._inputs = [(self.name(base), value) for base, value in neutral]
        self._r_d, self._alpha_ap = self.name("r_d"), self.name("alpha_ap")

        # A chain holds no NaN, so a scale that a draw lacks is flagged and takes the prior mean's.
        self._stand_ins = np.nan_to_num(shape.basis.scales(shape.mean[: shape.basis.size])).tolist()
        derived = [*SCALE_NAMES, "has_feature", "has_zc"]
        self._distances = None
        if options.fiducial is not None and options.z_eff is not None:
            r_fiducial = options.fiducial.r_drag * options.fiducial.h
            self._distances = (r_fiducial, *options.fiducial.distances(options.z_eff))
            derived.append("DV_over_rlp")
            if "r_d" in priors:
                derived += ["alpha_iso", "DV_over_rd"]
                if anisotropic:
                    derived += ["alpha_par", "alpha_perp", "DM_over_rd", "DH_over_rd"]
        self.derived_names = [self.name(base) for base in derived]
        self.labels = {self.name(base): label(LABELS[base], prefix) for base in [*priors, *derived]}

    def name(self, base: str) -> str:
        return prefixed(self.prefix, base)

    def dilation(self, params: Params) -> float:
        """q: a separation in the data's coordinates, times q, is one in the basis's."""
        return self.r_drag / params.get(self._r_d, self.r_drag)

    def distortion(self, params: Params) -> Distortion:
        amplitude, beta, sigma_perp, sigma_par, r_d, alpha_ap, coupling, b_1, b_v = [
            params.get(name, neutral) for name, neutral in self._inputs
        ]
        if not (r_d > 0 and alpha_ap > 0):
            raise BisqError(
                f"{self._r_d} = {r_d:g} and {self._alpha_ap} = {alpha_ap:g} must be positive. "
                "Narrow their priors."
            )
        # exp(A ∂/∂ln s) is a dilation, so mode coupling costs nothing to apply.
        q = self.r_drag / r_d * math.exp(coupling)
        return Distortion(
            amplitude, beta, sigma_perp, sigma_par, q, alpha_ap, self._smoothing, b_1, b_v
        )

    def derived(self, params: Params, scales: Scales) -> list[float]:
        """The values of `derived_names`, given the scales of Σ w_i b_i."""
        q = self.dilation(params)
        values = [
            (stand_in if scale != scale else scale) / q
            for scale, stand_in in zip(scales, self._stand_ins, strict=True)
        ]
        values += (float(scales.has_feature), float(scales.zero_crossing > 0))
        if self._distances is not None:
            r_fiducial, d_m, d_h, d_v = self._distances
            r_d, alpha_ap = self.r_drag / q, params.get(self._alpha_ap, 1.0)
            perp = alpha_ap ** (-1 / 3) / r_d
            par = perp * alpha_ap
            values += (d_v / values[0] if values[0] else 0.0, r_fiducial / r_d, d_v / r_d)
            values += (r_fiducial * par, r_fiducial * perp, d_m * perp, d_h * par)
        return values[: len(self.derived_names)]

    def require_multipoles(self) -> None:
        if not self.priors:
            raise BisqError(
                "Multipoles need the theory's `reconstruction`: none, recsym or reciso. It sets "
                "the smearing, and whether the feature is shifted."
            )

    def operator(self, bins: Bins, limits: Limits) -> MultipoleOperator:
        """The operator on the shape's columns, for any parameters within `limits`."""
        self.require_multipoles()
        if any(ell % 2 for ell in bins.ells):
            raise BisqError(f"`ells` is {list(bins.ells)}, but the model has even multipoles only.")
        anisotropic = self.options.model == "anisotropic"
        if not anisotropic and any(bins.ells):
            raise BisqError(f"`model: {self.options.model}` has a monopole only. Set `ells: [0]`.")
        ends = itertools.product(*(limits[name] for name in self.priors))
        corners = [self.distortion(dict(zip(self.priors, end, strict=True))) for end in ends]
        dilations = [q for corner in corners for q in corner.dilations]
        sigma = max(max(abs(corner.sigma_perp), abs(corner.sigma_par)) for corner in corners)
        self.require_coverage(bins, min(dilations), max(dilations), sigma)
        # RecIso's filter spreads the Kaiser term too, which is a small part of the signal.
        reach = math.hypot(sigma, self._smoothing or 0)
        functions = self.shape.functions.combined(self.shape.columns)
        return MultipoleOperator(functions, bins, reach, None if anisotropic else 1)

    def require_coverage(self, bins: Bins, q_min: float, q_max: float, sigma: float) -> None:
        # The inner functions stand in below the range, so less margin is needed there.
        r_min, r_max = self.shape.basis.r_range
        low, high = (r_min + sigma) / q_min, (r_max - 2 * sigma) / q_max
        s_min, s_max = bins.edges.min(), bins.edges.max()
        if s_min < low or s_max > high:
            raise BisqError(
                f"The bins span {s_min:g} to {s_max:g} Mpc/h, but with dilations of {q_min:.2f} to "
                f"{q_max:.2f} and smearing up to {sigma:.1f} Mpc/h, a basis on [{r_min:g}, "
                f"{r_max:g}] covers only {low:.1f} to {high:.1f}. Narrow `s_range`, narrow the "
                "priors of r_d, alpha_ap and the smearing, or use a basis with a wider range."
            )


def label(latex: str, prefix: str | None) -> str:
    return rf"{latex}\,(\mathrm{{{prefix.replace('_', '~')}}})" if prefix else latex
