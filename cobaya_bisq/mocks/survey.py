"""Survey-like measurements with known truth, from a full spectrum and never from a basis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import yaml
from pydantic import AfterValidator, Field

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path
from cobaya_bisq.measurement import Measurement, Points
from cobaya_bisq.measurement.options import Cosines
from cobaya_bisq.measurement.points import require_within_limit
from cobaya_bisq.model.parameters import SCALES
from cobaya_bisq.observables import OBSERVABLES, USUAL, observable_of
from cobaya_bisq.options import OneOrMore, Options, Positive, option
from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.exact import Galaxies, NoisyPower
from cobaya_bisq.physics.growth import quoted_sigma8
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum, true_scales, without_wiggles

_TRUTH = "# truth: "
_Separation = Annotated[float, Field(ge=1, le=1000)]
_Wavenumber = Annotated[float, Field(ge=0, le=1)]
_NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _known(observable: str) -> str:
    if observable not in OBSERVABLES:
        raise ValueError(f"choose from {', '.join(OBSERVABLES)}")
    return observable


class Survey(Options):
    """The defaults resemble one redshift bin of BOSS."""

    cosmology: dict[str, float | str] = option(
        {}, "changes to the fiducial cosmology, such as {h: 0.7}; these need the train extra"
    )
    z: _NotNegative = option(0.6, "the redshift")
    bias: Positive = option(2.0, "the linear bias")
    volume: Positive = option(2.5, "the volume in (Gpc/h)³")
    density: Positive = option(3e-4, "the number density in (h/Mpc)³")
    reconstruction: Literal["none", "recsym", "reciso"] = option("reciso", "the convention")
    smoothing: Positive = option(15.0, "the smoothing length of reciso in Mpc/h")
    sigma_perp: _NotNegative | None = option(
        None, "the smearing across the line of sight (default: 3, or 6 without reconstruction)"
    )
    sigma_par: _NotNegative | None = option(None, "the smearing along it (default: 5, or 10)")
    sigma_s: _NotNegative | None = option(
        None, "Fingers of God on the smooth part, which then is not smeared (default: none)"
    )
    q: Positive = option(1.0, "the dilation: true separations over those in the data")
    alpha_ap: Positive = option(1.0, "the Alcock-Paczynski distortion")
    observable: Annotated[str, AfterValidator(_known)] = option(
        USUAL.name, "xi for ξ(s), pk for P(k) of a periodic box, or w for w(θ)"
    )
    area: Annotated[float, Field(gt=0, le=41253)] = option(4000.0, "for w(θ), in square degrees")
    angular_density: Positive = option(0.2, "for w(θ), the galaxies in a square arcminute")
    z_width: Annotated[float, Field(ge=0.002, le=0.3)] = option(0.06, "for w(θ), the rms of n(z)")
    theta_range: tuple[Positive, Positive] = option((0.2, 5.0), "the outer edges in degrees")
    mu_edges: Cosines | None = option(None, "wedges, in place of the multipoles")
    ells: Annotated[tuple[Literal[0, 2, 4], ...], OneOrMore] = option((0, 2), "the multipoles")
    s_range: tuple[_Separation, _Separation] = option((30.0, 180.0), "the outer edges in Mpc/h")
    k_range: tuple[_Wavenumber, _Wavenumber] = option((0.01, 0.32), "the outer edges in h/Mpc")
    bin_width: Positive | None = option(
        None, "the width of a bin (default: 5 Mpc/h, 0.01 h/Mpc or 0.2°)"
    )
    wiggles: bool = option(True, "whether the spectrum has its acoustic feature")
    noise: bool = option(True, "whether to add noise")
    seed: Annotated[int, Field(ge=0)] = option(0, "the seed of the noise")


@dataclass(frozen=True, eq=False)
class Mock:
    """A measurement, and the true values of the parameters that a fit of it reports."""

    measurement: Measurement
    truth: dict[str, float]
    survey: Survey

    def save(self, folder: Path) -> tuple[Path, Path]:
        """Write xi.txt, pk.txt or w.txt with the truth in its header, covariance.txt, n_z.txt."""
        m = self.measurement
        settings = _one_line(self.survey.model_dump(mode="json"))
        header = f"# A mock from bisq mock: {settings}\n{_TRUTH}{_one_line(self.truth)}\n"
        kind = self.survey.observable
        parts = [f"_mu{low:g}-{high:g}" for low, high in m.points.wedges.values()]
        header += f"# {OBSERVABLES[kind].scale}" + "_deg" * bool(m.windows)
        header += "".join(f" {kind}{part}" for part in parts or m.ells)
        for window in m.windows.values():
            with atomic_path(folder / "n_z.txt") as scratch:
                np.savetxt(scratch, np.vstack([*vars(window).values()]).T, "%.10g", header="z n")
        data, covariance = folder / f"{kind}.txt", folder / "covariance.txt"
        with atomic_path(data) as first, atomic_path(covariance) as second:
            table = np.c_[m.s, m.values.reshape(len(m.ells), -1).T]
            np.savetxt(first, table, "%.10g", header=header, comments="")
            np.savetxt(second, m.covariance, "%.10g")
        return data, covariance


def stored_truth(path: Path) -> dict[str, float]:
    """The truth in a file that `Mock.save` wrote. Any other file has none."""
    with path.open("rb") as stream:
        line = [stream.readline(4096) for _ in range(2)][1]
    return yaml.safe_load(line[len(_TRUTH) :]) if line.startswith(_TRUTH.encode()) else {}


def make_mock(survey: Survey, spectrum: Spectrum | None = None) -> Mock:
    """Measure `spectrum`, by default that of `survey.cosmology`, with Gaussian noise."""
    observable = OBSERVABLES[survey.observable]
    name, width = observable.range_option, survey.bin_width or observable.usual_width
    low, high = getattr(survey, name, observable.usual_range)
    if (count := round((high - low) / width)) < 2:
        raise BisqError(f"`{name}` holds fewer than two bins that are {width:g} wide.")
    ells, window, volume, density = observable.mock_layout(survey)
    wedges = {2 * n: pair for n, pair in enumerate(pairwise(survey.mu_edges or ()))}
    if wedges and window:
        raise BisqError("w(θ) has no wedges. Leave `mu_edges` out.")
    require_within_limit(count * len(wedges or ells), f"`bin_width: {width:g}`")
    spectrum = spectrum or _spectrum_of(survey.cosmology)
    edges = low + width * np.c_[0:count, 1 : count + 1]
    points = Points.grid(survey.observable, [*wedges] or ells, edges).with_wedges(wedges)
    observable = observable_of(points)

    galaxies = galaxies_of(survey, spectrum)
    truth = {"alpha_ap": survey.alpha_ap, "beta": galaxies.beta}
    if survey.reconstruction == "none":
        truth["f_sigma8"] = galaxies.beta * galaxies.amplitude**0.5 * quoted_sigma8(spectrum)
    if survey.wiggles:
        scales = np.array([spectrum.r_drag, *true_scales(spectrum)]) / survey.q
        scales *= survey.alpha_ap ** (1 / 3) if window else 1  # angles see q⊥ alone
        truth |= dict(zip(("r_d", *SCALES), scales.tolist(), strict=True))
    measured = spectrum if survey.wiggles else without_wiggles(spectrum)
    values = observable.exact(measured, galaxies, points, window)
    power = NoisyPower(partial(galaxies.unsmeared.power, measured), 1 / density)
    covariance = observable.gaussian_covariance(points, window, volume, power, power)
    windows = dict.fromkeys(points.statistics if window else (), window)
    measurement = Measurement(points, values, covariance, windows=windows)
    if survey.noise:
        noise = np.random.default_rng(survey.seed).standard_normal(len(values))
        measurement = replace(measurement, values=values + np.linalg.cholesky(covariance) @ noise)
    return Mock(measurement, {n: round(v, 4) for n, v in truth.items() if v == v}, survey)


def crossed(surveys: Mapping[str, Survey], crosses: Mapping[str, Sequence[str]]) -> Measurement:
    """Noise-free mocks under one covariance: each of the `surveys`, and then their `crosses`."""
    spectrum, mocks = fiducial_spectrum(), {n: make_mock(s).measurement for n, s in surveys.items()}
    galaxies = {name: galaxies_of(survey, spectrum) for name, survey in surveys.items()}
    pairs = {name: (name, name) for name in surveys} | {n: (*pair,) for n, pair in crosses.items()}
    are_together = {(a, b) for pair in pairs.values() for a in pair for b in pair}
    for a, b in are_together:
        is_alike = (surveys[a].z, surveys[a].volume) == (surveys[b].z, surveys[b].volume)
        if mocks[a].windows or not is_alike or mocks[a].points != mocks[b].points:
            raise BisqError(f"To be crossed, {a} and {b} need ξ or P in one volume, `z` and bins.")

    def power(a: str, b: str) -> NoisyPower:
        both = galaxies[a].crossed(galaxies[b]).unsmeared
        both = both._replace(amplitude=both.amplitude * ((a, b) in are_together))
        return NoisyPower(partial(both.power, spectrum), (a == b) / surveys[a].density)

    def block(a: str, b: str, c: str, d: str) -> Array:
        if (a, c) not in are_together and (a, d) not in are_together:
            return np.zeros((len(mocks[a].values), len(mocks[c].values)))
        own = mocks[a].points, None, 1e9 * surveys[a].volume
        of = partial(observable_of(mocks[a].points).gaussian_covariance, *own)
        return (of(power(a, c), power(b, d)) + of(power(a, d), power(b, c))) / 2

    values = [
        observable_of(at := mocks[a].points).exact(spectrum, galaxies[a].crossed(galaxies[b]), at)
        for a, b in pairs.values()
    ]
    points = Points.join([mocks[a].points.of_sample(name) for name, (a, _) in pairs.items()])
    covariance = np.block([[block(*x, *y) for y in pairs.values()] for x in pairs.values()])
    return Measurement(points, np.concatenate(values), covariance)


def galaxies_of(survey: Survey, spectrum: Spectrum) -> Galaxies:
    before, shift, ap_shift = survey.reconstruction == "none", 0.0, 0.0
    factor, f = growth(spectrum.parameters["Omega_m"], survey.z)
    if before:
        coupling = ModeCoupling(spectrum.k, spectrum.power, spectrum.r_drag)
        shift, ap_shift = (factor**2 * today for today in coupling.shifts(survey.bias, f=f))
    return Galaxies(
        amplitude=(survey.bias * factor) ** 2,
        beta=f / survey.bias,
        sigma_perp=(6 if before else 3) if survey.sigma_perp is None else survey.sigma_perp,
        sigma_par=(10 if before else 5) if survey.sigma_par is None else survey.sigma_par,
        smoothing=survey.smoothing if survey.reconstruction == "reciso" else None,
        sigma_s=survey.sigma_s,
        omega_m=fiducial_spectrum().parameters["Omega_m"],
    ).dilated(survey.q * np.exp(shift), survey.alpha_ap * np.exp(ap_shift))


def _spectrum_of(cosmology: dict[str, float | str]) -> Spectrum:
    if not cosmology:
        return fiducial_spectrum()
    from cobaya_bisq.training.ground_truth import compute_spectra

    return compute_spectra([cosmology])[0]


def _one_line(mapping: dict[str, float]) -> str:
    return yaml.safe_dump(mapping, default_flow_style=True, sort_keys=False, width=9999).strip()
