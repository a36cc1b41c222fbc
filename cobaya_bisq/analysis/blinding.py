"""Blinding: the data plus the model at shifted distances, less the model at the best fit.

The method is that of Muir et al. 2020 (arXiv:1911.05929). The shift is one cosmology, which follows
from a key and a width alone, so all data that are blinded with those two move together.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from cobaya_bisq.analysis.variations import moved_cut
from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, blinded, claim, write_text
from cobaya_bisq.inference.observation import binnings, distances_in
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.observables import OBSERVABLES, remembered
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.physics.background import FIDUCIALS, Background
from cobaya_bisq.result.result import Result
from cobaya_bisq.spec import Spec, resolve
from cobaya_bisq.spec.sources import MEASUREMENT, Source
from cobaya_bisq.spec.typed import Input, dump

WIDTH, _NARROWEST, _WIDEST = 0.025, 0.002, 0.05  # the rms shift of α_iso
_PIVOT_Z = 0.7  # where that holds, and where a sample without `z_eff` is taken to lie
# The rms shifts of w at the scale factor _PIVOT_A and of wa, over the width. Each moves the ratios
# of distances between z = 0.3 and 2 by up to about half of the width.
_OF_W, _OF_WA, _PIVOT_A = 4.0, 20.0, 0.75
_SHORTEST_KEY = 8
_MOST_MISSED = 0.01  # a fit that misses the shift by more has too weak a feature to be corrected
_REFERENCE = Background(FIDUCIALS["desi"]["Omega_m"], 1.0)
# With any of these, the best fit may not be the data's feature, which would then stay in place.
_SPOILING = ("bad_fit", "units", "wrong_settings", "prior_edge", "narrow_prior", "unconverged")

Moves = Mapping[str, Array]  # the factors on each sample's α_iso and α_AP


class Shift(NamedTuple):
    """A flat cosmology, against flat ΛCDM with the same Ω_m. `h_rdrag` is the factor on that.

    The `tag` tells keys and widths apart, and says nothing of the shift.
    """

    tag: str
    h_rdrag: float
    w0: float
    wa: float

    @classmethod
    def of(cls, key: str, width: float = WIDTH) -> Self:
        words = " ".join(key.split()).encode()
        if len(words) < _SHORTEST_KEY:
            raise BisqError(
                f"A key needs at least {_SHORTEST_KEY} characters, such as a few words."
            )
        if not _NARROWEST <= width <= _WIDEST:
            raise BisqError(
                f"The width is a fraction from {_NARROWEST} to {_WIDEST}. For 3%, give 0.03."
            )
        # A slow hash, so that trying keys against a tag takes long.
        # With the width in it, or two widths would show the shift.
        salt = f"cobaya_bisq blinding {width:g}".encode()
        digest = hashlib.scrypt(words, salt=salt, n=2**14, r=8, p=1, dklen=16)
        # Uniform, since a far shift would change the errors, and leave the usual prior of r_d.
        draws = np.sqrt(12) * ((np.frombuffer(digest[4:], "<u4") + 0.5) / 2**32 - 0.5)
        scale, w, wa = width * draws * [1, _OF_W, _OF_WA]
        shift = cls(
            f"{digest[:4].hex()}-{width:g}", 1.0, float(-1 + w - (1 - _PIVOT_A) * wa), float(wa)
        )
        return shift._replace(h_rdrag=float(shift.dilations(_PIVOT_Z)[0] / np.exp(scale)))

    def dilations(self, z: float | None, is_transverse: bool = False) -> tuple[float, float]:
        """The factors on α_iso, or on the α⊥ of w(θ), and on α_AP."""
        shifted = _REFERENCE._replace(w0=self.w0, wa=self.wa)
        z = z or _PIVOT_Z
        d_m, d_h, d_v = np.array(shifted.distances(z)) / _REFERENCE.distances(z)
        return float((d_m if is_transverse else d_v) / self.h_rdrag), float(d_h / d_m)


def blind(
    config: Input,
    key: str,
    folder: str | os.PathLike[str],
    width: float = WIDTH,
    *,
    allow: Collection[str] = (),
    force: bool = False,
    packages_path: str | os.PathLike[str] | None = None,
) -> Path:
    """Write an input's data, shifted, to `folder`. It gives the path of an input that fits them."""
    shift, spec = Shift.of(key, width), resolve(config, {"packages_path": packages_path})
    _require_plain_multipoles(spec)
    folder, is_file = Path(folder).absolute(), not isinstance(config, Mapping)
    path = folder / (Path(config).name if is_file else "fit.yaml")  # type: ignore[arg-type]
    if is_file and path.resolve() == Path(config).resolve():  # type: ignore[arg-type]
        raise BisqError(f"The blinded input would replace {config}. Choose another folder.")
    mark = f"{claim([path], 'blinded input', [(path, shift.tag)], force)}. {blinded(shift.tag)}"
    stems = [Prefix(folder, f"{path.stem}.data{n}") for n, _ in enumerate(spec.sources, 1)]
    for stem in [s for s in stems if Path(f"{s}{MEASUREMENT}").exists() and not path.exists()]:
        if not force:
            raise BisqError(f"{stem}{MEASUREMENT} exists. Choose another folder, or give --force.")

    with one_thread():
        posterior = _sound_posterior(spec, allow)
        moves = _moves(posterior, shift)
        shifted = [_shifted(source, posterior, moves) for source in spec.sources.values()]
    typed = spec.completed.copy()
    for source, measurement, stem in zip(spec.sources.values(), shifted, stems, strict=True):
        block = typed.info["likelihood"][source.likelihood]
        options = block["samples"][source.sample] if source.sample else block
        redshifts = tuple(posterior.tracers[prefix].z for prefix in measurement.samples)
        record = {"blinded_at": redshifts, "origins": (*source.files.values(),)}
        measurement = replace(measurement, blinding=shift.tag, **record)  # type: ignore[arg-type]
        saved = source.with_measurement(measurement).saved_at(stem) | source.cuts
        options.clear()
        options |= saved
    for block in [*typed.blocks("theory").values(), *typed.blocks("clustering").values()]:
        block.pop("checksums", None)
    chain = Prefix.of(spec.info.get("output") or path.stem).name
    info = {name: value for name, value in typed.info.items() if value}
    write_text(path, f"# {mark}\n{dump(info | {'output': str(folder / 'chains' / chain)})}")
    return path


def unblind(config: Input, key: str) -> tuple[Shift, dict[str, tuple[float, float]]]:
    """The shift of a blinded input, and the factors on each sample's α_iso and α_AP."""
    spec = resolve(config)
    if not spec.blinding:
        raise BisqError("These data are not blinded.")
    shift = Shift.of(key, float(spec.blinding.partition("-")[2]))
    if shift.tag != spec.blinding:
        raise BisqError("These data were blinded with another key.")
    dilations = {}
    for measurement in [source.measurement for source in spec.sources.values()]:
        for prefix, z in zip(measurement.samples, measurement.blinded_at, strict=True):
            distances = distances_in(measurement, prefix)
            scale, ap = shift.dilations(z, distances == {"DM"})
            dilations[prefix] = scale, ap if len(distances) > 1 else 1.0
    return shift, dilations


def _require_plain_multipoles(spec: Spec) -> None:
    if spec.blinding:
        raise BisqError("These data are blinded already.")
    if others := [*spec.cosmology_terms, *spec.unbatched]:
        raise BisqError(
            "Only our own fits of multipoles can be blinded, and plain data beside them would "
            f"show the shift. Leave {', '.join(others)} out."
        )
    if not spec.sources:
        raise BisqError("This input fits no multipoles, so there is nothing to blind.")


def _sound_posterior(spec: Spec, allow: Collection[str]) -> Posterior:
    """With free distances. A problem is named without its sentence, which may hold a result."""
    names = [name for name, model in spec.models.items() if model.options.has_cosmology]
    free = spec.keeping_data(theory={name: {"spectrum": "free"} for name in names})
    result = Result.draw(free.keeping_data(n_effective=300), allow=allow)
    problems = [*result.policy.own, *(p for s in result.summaries.values() for p in s.problems)]
    if found := sorted({p.name for p in problems if p.name in _SPOILING and not p.allowed}):
        raise BisqError(
            f"The fit of the plain data has the problem {', '.join(found)}, so the shift may miss "
            "their feature. Mend the settings on mocks, or give --allow with that name."
        )
    return result.configuration.posterior.uncompressed


def _moves(posterior: Posterior, shift: Shift) -> Moves:
    """Those that move the best fit by the shift. The noise stays in place, and pulls on the feature
    at its new position a little differently, so the first try is corrected once."""
    tracers = posterior.tracers.items()
    moves = {p: np.array(shift.dilations(t.z, t.options.is_transverse)) for p, t in tracers}
    for part in [part for part in posterior.independent_parts if part.tracers]:
        before, aim = part.best_fit, dict(part.best_fit)
        for prefix, tracer in part.tracers.items():
            factors = {"r_d": 1 / moves[prefix][0], "alpha_ap": moves[prefix][1]}
            aim |= {
                tracer.name(b): tracer.value(before, b) * factors[b]
                for b in factors
                if tracer.has(b)
            }
        data = {name: each.measurement for name, each in part.observations.items()}
        values = {name: _with_shift(data[name], posterior, moves).values for name in data}
        after = replace(
            part.with_values(values), starts=part.priors.coordinates(aim)[None]
        ).best_fit
        for prefix, tracer in part.tracers.items():
            r_d, alpha_ap = tracer.name("r_d"), tracer.name("alpha_ap")
            iso = after[r_d] / aim[r_d] if r_d in part.priors.sampled else 1.0
            is_measured = alpha_ap in part.priors.sampled and part.measures_alpha_ap(tracer)
            misses = np.array([iso, aim[alpha_ap] / after[alpha_ap] if is_measured else 1.0])
            moves[prefix] = moves[prefix] * misses.clip(1 - _MOST_MISSED, 1 + _MOST_MISSED)
    return moves


def _shifted(source: Source, posterior: Posterior, moves: Moves) -> Measurement:
    """In as many bins as the usual variations ask for, and the files and the model have."""
    shifted, options = _with_shift(source.measurement, posterior, moves), dict[str, Any]()
    for change in _widenings(source):
        with suppress(BisqError):
            wider = source.reread(trial := options | change(source.options | options))
            is_whole = wider.cut(**source.cuts).points == source.measurement.points
            if is_whole and len(wider.values) > len(shifted.values):
                shifted, options = _with_shift(wider, posterior, moves), trial
    return shifted


def _widenings(source: Source) -> Iterator[Callable[[Mapping[str, Any]], dict[str, Any]]]:
    """Each gives some options of a read, from those that it has so far."""
    points = source.measurement.points
    yield lambda _: {"rebin": None}
    for observable in [OBSERVABLES[name] for name in source.measurement.observables]:
        for end, step in observable.other_cuts:
            if (step > 0) == (end == "max"):
                yield partial(moved_cut, observable, end, step, points)
    for options in ({"ells": [0, 2]}, {"ells": [0, 2, 4]}):
        yield lambda _, options=options: options  # type: ignore[misc]


def _with_shift(measurement: Measurement, posterior: Posterior, moves: Moves) -> Measurement:
    change: Array = np.zeros(len(measurement.values))
    for key, (observable, points, window) in binnings(measurement).items():
        part = posterior.part_of(key.sample)
        term, tracer, best = part.term_of(key.sample), part.tracers[key.sample], part.best_fit
        tracer.require_model(observable.distances(points))
        span, prior = tracer.span(part.priors), tracer.shape.prior
        multipoles = remembered(observable.multipoles, prior, points, window, span)
        fitted, (iso, ap) = tracer.distortion(best), moves[key.sample]
        ap = ap if tracer.options.is_anisotropic else 1.0
        moved = fitted._replace(q=fitted.q * iso, alpha_ap=fitted.alpha_ap * ap)
        coefficients = term.coefficients(best, term.best_state(best))[tracer.shape.prefix]
        change[measurement.points.statistics[key]] = coefficients @ (
            multipoles(moved) - multipoles(fitted)
        )
    return replace(measurement, values=measurement.values + change)
