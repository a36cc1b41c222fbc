"""The options of a theory, and of each of its samples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cobaya_bisq.errors import BisqError
from cobaya_bisq.options import OneOrMore, Options, Positive, Text, option
from cobaya_bisq.physics.background import FIDUCIALS, Fiducial

_LARGEST_SYSTEMATIC = 0.05


def _identifier(prefix: str) -> str:
    if not (prefix.isidentifier() and prefix.isascii()):
        raise ValueError("a prefix is made of letters, digits and _, and starts with a letter")
    return prefix


Identifier = Annotated[str, AfterValidator(_identifier)]


def prefixed(prefix: str | None, name: str) -> str:
    return f"{prefix}_{name}" if prefix else name


def _fiducial(value: Any) -> Fiducial:
    if isinstance(value, dict):
        return Fiducial.parse(value)
    if isinstance(value, str) and value.lower() in FIDUCIALS:
        return Fiducial.parse(FIDUCIALS[value.lower()])
    raise ValueError(f"give {', '.join(FIDUCIALS)} or {{Omega_m, h, r_drag}}")


def _without_bin(tracer: Any) -> Any:
    """LRG2 is LRG, BGS_BRIGHT-21.5 is BGS, and LRG3+ELG1 and LRG+ELG_LOPnotqso are LRG+ELG."""
    name = str(tracer).upper().replace("NOTQSO", "").replace("PLUS", "+")
    # A suffix ends at another tracer's name, so that a cross-correlation is refused.
    return re.sub(r"[\d ]|_((?!BGS|LRG|ELG|QSO|LYA)[^+])*", "", name)


DesiTracer = Annotated[
    Literal["BGS", "LRG", "LRG+ELG", "ELG", "QSO"], BeforeValidator(_without_bin)
]


def systematic_errors(errors: Sequence[float]) -> tuple[float, float]:
    """Those of α_iso and α_AP."""
    if len(errors) > 2 or not all(0 <= error <= _LARGEST_SYSTEMATIC for error in errors):
        raise BisqError(
            f"A systematic error is one or two fractions up to {_LARGEST_SYSTEMATIC}, of α_iso "
            "and α_AP. For 0.25%, give 0.0025."
        )
    iso, ap, *_ = *errors, 0.0, 0.0
    return iso, ap


_Systematic = Annotated[tuple[float, ...], OneOrMore, AfterValidator(systematic_errors)]
_Sample = Annotated[dict[str, Any], BeforeValidator(lambda options: options or {})]


class TracerOptions(Options):
    """What may differ between redshift bins or tracers."""

    model: Literal["anisotropic", "isotropic", "transverse", "paper"] = option(
        "anisotropic",
        "anisotropic; isotropic (one sigma, no beta or alpha_ap), which a monopole alone gets "
        "unless you say otherwise; transverse, which w(θ) gets; or paper "
        "(isotropic with flat weights, as in Paranjape & Sheth)",
    )
    reconstruction: Literal["none", "recsym", "reciso"] | None = option(
        None, "the data's convention, none, recsym or reciso, which multipoles need"
    )
    smoothing: Positive | None = option(
        None, "the smoothing length of the reconstruction in Mpc/h, which reciso needs"
    )
    fiducial: Annotated[Fiducial, BeforeValidator(_fiducial)] | None = option(
        None,
        "the flat cosmology that turned redshifts into separations, for distances: "
        "boss, desi or {Omega_m, h, r_drag in Mpc}",
    )
    z_eff: Positive | None = option(None, "the sample's effective redshift")
    bias: Positive | None = option(
        None,
        "the tracer's linear bias, which centres the prior of mode_coupling "
        "(default: that of the tracers which surveys use at z_eff)",
    )

    anisotropic_shift: bool = option(
        True, "whether mode coupling shifts the feature more along the line of sight than across it"
    )

    smooth_error: bool | None = option(
        None,
        "whether the errors hold what the model lacks of the smooth shape before reconstruction "
        "(default: true if the `broadband` is at most a constant)",
    )

    growth: bool = option(False, "whether to measure f_sigma8, from data before reconstruction")
    full_shape: bool | None = option(
        None,
        "whether the cosmology sets the shape of ξ_lin too, of which the broadband may take the "
        "smooth part (default: where that part is sound, and always for your own model)",
    )

    systematic: _Systematic | None = option(
        None, "the sample's own relative systematic error of α_iso, or those of α_iso and α_AP"
    )
    common_systematic: _Systematic | None = option(
        None, "the same for an error that moves all samples that have one alike"
    )

    fingers_of_god: bool | None = option(
        None,
        "whether the smooth part of the spectrum has Fingers of God, and is neither smeared nor "
        "dilated, as in DESI's model (default: true with desi_tracer or `broadband: desi`)",
    )
    desi_tracer: DesiTracer | None = option(
        None, "DESI's baseline model, with the priors of BGS, LRG, LRG+ELG, ELG or QSO"
    )
    bin_amplitudes: Annotated[tuple[Positive, ...], OneOrMore] | None = option(
        None, "the centres of the priors of w(θ)'s amplitudes (default: those of its smooth part)"
    )
    cross: tuple[Identifier, Identifier] | None = option(
        None, "the two samples whose cross-correlation this one is"
    )
    free_amplitude: bool | None = option(
        None,
        "whether a cross-correlation has an amplitude of its own, which it needs if its samples "
        "overlap in part (default: true if their `z_eff` differ)",
    )

    @property
    def has_fingers(self) -> bool:
        return bool(self.desi_tracer if self.fingers_of_god is None else self.fingers_of_god)

    @property
    def is_anisotropic(self) -> bool:
        return self.model == "anisotropic"

    @property
    def is_transverse(self) -> bool:
        """Whether r_d dilates angles alone, and so measures D_M in place of D_V."""
        return self.model == "transverse"

    @property
    def has_own_amplitude(self) -> bool:
        return bool(self.cross and self.free_amplitude)

    @property
    def has_flows(self) -> bool:
        return self.is_anisotropic or self.is_transverse

    @property
    def is_nonlinear(self) -> bool:
        """Whether the model has mode coupling, which DESI's baseline lacks."""
        return self.reconstruction == "none" and self.model != "paper" and not self.desi_tracer

    @property
    def has_two_shifts(self) -> bool:
        return self.is_nonlinear and self.is_anisotropic and self.anisotropic_shift

    @property
    def has_density_bias(self) -> bool:
        """Fingers of God take its place. It would grow without bound where nothing is smeared."""
        return self.is_nonlinear and not self.has_fingers

    @property
    def has_velocity_bias(self) -> bool:
        return self.has_density_bias and self.is_anisotropic

    @property
    def has_growth(self) -> bool:
        is_asked = self.growth and not self.cross
        return is_asked and self.reconstruction == "none" and self.is_anisotropic

    @property
    def has_multipoles(self) -> bool:
        return self.reconstruction is not None or self.model == "paper"

    def check(self) -> Self:
        if self.reconstruction == "reciso" and self.has_flows and not self.smoothing:
            raise ValueError("`reconstruction: reciso` needs `smoothing` in Mpc/h (BOSS: 15)")
        if (self.fiducial or self.bias) and self.z_eff is None:
            raise ValueError("`fiducial` and `bias` need `z_eff`, the sample's effective redshift")
        if self.desi_tracer and self.reconstruction is None:
            raise ValueError("`desi_tracer` needs `reconstruction`; DESI's own is recsym")
        return self


def _require_parents(prefix: str, tracer: TracerOptions, every: dict[str, TracerOptions]) -> None:
    """The samples of a cross-correlation must have the parameters that it takes from them."""
    parents = [every.get(name) for name in dict.fromkeys(tracer.cross or ())]
    if tracer.cross and (len(parents) < 2 or not all(p and not p.cross for p in parents)):
        raise ValueError(f"the `cross` of {prefix} must name two other samples that are no cross")
    if tracer.cross and tracer.is_transverse:
        raise ValueError("there is no `cross` of w(θ), whose model has one n(z) for each bin")
    for name in ("model", "reconstruction", "smoothing", "has_fingers", "is_nonlinear"):
        if any(getattr(parent, name) != getattr(tracer, name) for parent in parents):
            raise ValueError(f"{prefix} and the two samples of its `cross` need one `{name}`")


class ModelOptions(TracerOptions):
    basis: Text = option(
        "default", "a shipped basis (default, lcdm, bao9, bao6, paper) or the path of a basis file"
    )
    spectrum: Text = option(
        "free",
        "where ξ_lin comes from: free weights; a cosmology, through the emulator or Cobaya's "
        "boltzmann code; or the path of a table of P(k) or ξ(r)",
    )
    sound_horizon: Positive | None = option(
        None, "that of the table, in its own unit of length, unless a comment says r_drag = ..."
    )
    weights: Literal["sampled", "marginalised"] = option(
        "sampled", "sampled, which serves any likelihood, or marginalised, which is much faster"
    )
    weight_prior: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["flat"] | None = (
        option(
            None,
            "the width of the prior's smooth block, in units of the training bank's: 0 (the "
            "reference template), any width, or flat (default: the basis's own, which is 1 for "
            "`default` and 3 for the other shipped ones; flat for `model: paper`)",
        )
    )
    features: bool = option(
        True, "whether to allow oscillating features, if the basis's prior has a block for them"
    )
    sample_features: bool = option(
        True,
        "whether sampled weights have a parameter for each mode of the features too; if not, those "
        "are drawn (default: true, but false under mcmc if XiLikelihoods alone use the weights)",
    )
    prefix: Identifier | None = option(
        None, "put before every parameter and result, to tell this instance from others"
    )
    samples: dict[Identifier, _Sample] | None = option(
        None,
        "several samples, as {prefix: {z_eff: ...}}; each may set the options from model to "
        "free_amplitude, and those of a likelihood",
    )
    shared_shape: bool | None = option(
        None,
        "whether `samples` share one set of weights (default: true, unless the weights are flat "
        "or the samples are bins that we know to overlap)",
    )
    shared_geometry: bool | dict[Identifier, tuple[Identifier, ...]] | None = option(
        None,
        "whether `samples` share their distances and their shape, as two halves of the sky do; "
        "or groups that do, as {prefix: [samples]}",
    )
    seed: int = option(0, "the seed of the draws of marginalised weights")

    @model_validator(mode="after")
    def _samples_are_valid(self) -> Self:
        for name in ("shared_shape", "shared_geometry"):
            if getattr(self, name) and not self.samples:
                raise ValueError(f"`{name}` needs `samples`, the samples that share it")
        tracers, places = self.by_tracer(), dict[str, object]()
        if isinstance(self.shared_geometry, dict):
            listed = [sample for group in self.shared_geometry.values() for sample in group]
            names = [*self.shared_geometry, *tracers]
            if len(set(listed) & tracers.keys()) < len(listed) or len(set(names)) < len(names):
                raise ValueError(
                    f"`shared_geometry` may list each of {', '.join(tracers)} once, in groups "
                    "with names of their own"
                )
        for prefix, tracer in tracers.items():
            _require_parents(prefix, tracer, tracers)
            errors = tracer.systematic, tracer.common_systematic
            place = tracer.is_transverse, tracer.z_eff, tracer.fiducial, errors
            if places.setdefault(self.geometry_of(prefix), place) != place:
                raise ValueError(
                    "samples that share a geometry need one `z_eff`, one `fiducial` and the same "
                    "systematic errors, and w(θ) shares none with other data"
                )
            if tracer.has_fingers and self.width == "flat":
                raise ValueError("Fingers of God need a weight prior, whose smooth part they damp")
            if self.width == "flat" and (tracer.growth or self.spectrum != "free"):
                raise ValueError("flat weights go with neither `growth` nor another `spectrum`")
        return self

    @property
    def has_cosmology(self) -> bool:
        return self.spectrum in ("emulator", "boltzmann")

    @property
    def is_bare(self) -> bool:
        """Whether it is the emulator's cosmology alone, for other codes' likelihoods."""
        has_sample = self.samples or self.z_eff or self.has_multipoles
        return self.spectrum == "emulator" and not has_sample

    @property
    def table(self) -> Path | None:
        is_named = self.has_cosmology or self.spectrum == "free"
        return None if is_named else Path(self.spectrum).expanduser().absolute()

    def shape_of(self, sample: str) -> str:
        """The prefix of a sample's weights. Those that a cosmology sets share no free ones."""
        is_apart = self.has_free_shape and sample in self._with_full_shape
        is_shared = self.shared_shape and not is_apart
        return (self.prefix or "") if is_shared else self.geometry_of(sample)

    @property
    def has_free_shape(self) -> bool:
        """Whether any sample's weights are left to the data and a prior."""
        is_all_set = len(self._with_full_shape) == len(self.samples or [self])
        return not (self.width in (0, "flat") or self.table or is_all_set or self.is_bare)

    @property
    def _with_full_shape(self) -> list[str]:
        samples = (self.samples or {self.prefix or "": {}}) if self.has_cosmology else {}
        return [name for name, given in samples.items() if given.get("full_shape", self.full_shape)]

    def geometry_of(self, sample: str) -> str:
        """The prefix of a sample's distances and scales."""
        if isinstance(self.shared_geometry, dict):
            return next((n for n, group in self.shared_geometry.items() if sample in group), sample)
        return self.prefix or "" if self.shared_geometry else sample

    @property
    def width(self) -> float | Literal["flat"] | None:
        """None stands for the basis's own."""
        is_flat = self.weight_prior is None and self.model == "paper"
        return "flat" if is_flat else self.weight_prior

    def refuse_unused(self) -> None:
        """An option that does nothing is most likely a mistake in another."""
        tracers, samples = self.by_tracer(), self.samples or {}
        conditions = {
            "smoothing": (lambda t: t.reconstruction == "reciso", "`reconstruction: reciso`"),
            "bias": (
                lambda t: t.is_nonlinear,
                "`reconstruction: none`, and not with `model: paper` or `desi_tracer`",
            ),
            "smooth_error": (
                lambda t: t.has_density_bias,
                "`reconstruction: none`, and not with `model: paper` or Fingers of God",
            ),
            "growth": (lambda t: t.has_growth, "`reconstruction: none` and a quadrupole"),
            "bin_amplitudes": (lambda t: t.is_transverse, "w(θ)"),
            "free_amplitude": (lambda t: t.cross, "`cross`"),
            "full_shape": (lambda _: self.has_cosmology, "`spectrum: emulator` or `boltzmann`"),
        }
        for name, (applies, condition) in conditions.items():
            typed = {prefix for prefix, given in samples.items() if given.get(name)}
            users = {prefix for prefix, tracer in tracers.items() if applies(tracer)}
            if typed - users or (getattr(self, name) and not users - typed):
                raise BisqError(f"`{name}` has no effect here. It goes with {condition}.")
        for name, is_idle, where in [
            ("sound_horizon", not self.table, "here. It goes with a table `spectrum`"),
            ("weight_prior", self.table, "on a table, which is a template"),
            ("seed", self.weights == "sampled", "on sampled weights. Seed the sampler instead"),
        ]:
            if is_idle and getattr(self, name):
                raise BisqError(f"`{name}` has no effect {where}.")

    def refuse_idle_prefix(self) -> None:
        if self.prefix and self.samples and not (self.shared_shape or self.shared_geometry is True):
            raise BisqError(
                "`prefix` has no effect beside `samples` that keep separate shapes, since their "
                "names are the prefixes."
            )

    def by_tracer(self) -> dict[str, TracerOptions]:
        common = self.model_dump(include=set(TracerOptions.model_fields))
        return {
            prefix: TracerOptions.parse(common | given).check()
            for prefix, given in (self.samples or {self.prefix or "": {}}).items()
        }
