"""The changes to a fit that a referee asks for."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from cobaya_bisq.inference.observation import binnings, broadband_of
from cobaya_bisq.measurement import Points
from cobaya_bisq.model.parameters import positive_normal
from cobaya_bisq.observables import OBSERVABLES, Observable
from cobaya_bisq.spec import Spec
from cobaya_bisq.spec.sources import Source

# The arguments of `Spec.replace`.
Variation = Mapping[str, Any]

_SMEARING = ("sigma_perp", "sigma_par", "sigma")
_ELLS = {"monopole alone": (0,), "ℓ = 0, 2": (0, 2), "ℓ = 0, 2, 4": (0, 2, 4)}


def usual_variations(baseline: Spec) -> dict[str, dict[str, Variation]]:
    """By the choice that they vary, and by name. Some may need data that the files lack."""
    seen = [b for each in baseline.sources.values() for b in binnings(each.measurement).values()]
    fitted = {tuple(sorted(points.ells)) for kind, points, _ in seen if kind.has_multipoles}
    return {
        "cuts": dict(_cuts(baseline)),
        "bins": {"bins twice as wide": _in_each_source(baseline, _wider_bins)},
        "multipoles": {name: {"ells": [*ells]} for name, ells in _ELLS.items() if fitted - {ells}},
        "broadband": dict(_of_broadband(baseline)),
        "smearing": dict(_of_smearing(baseline)),
        "shape": dict(_of_shape(baseline)),
    }


def _cuts(baseline: Spec) -> Iterator[tuple[str, Variation]]:
    for observable in _observables(baseline):
        for end, step in observable.other_cuts:
            name = f"{observable.scale}_{end} {'+' if step > 0 else '−'} {abs(step):g}"
            yield name, _in_each_source(baseline, partial(_with_cut, observable, end, step))


def _observables(baseline: Spec) -> list[Observable]:
    names = {
        name for source in baseline.sources.values() for name in source.measurement.observables
    }
    return [observable for name, observable in OBSERVABLES.items() if name in names]


def _in_each_source(baseline: Spec, change: Callable[[Source], dict[str, Any]]) -> Variation:
    blocks: dict[str, Any] = {}
    for source in baseline.sources.values():
        if (options := change(source)) and source.sample:
            blocks.setdefault(source.likelihood, {"samples": {}})["samples"][source.sample] = (
                options
            )
        elif options:
            blocks[source.likelihood] = options
    return {"likelihood": blocks}


def _of_broadband(baseline: Spec) -> Iterator[tuple[str, Variation]]:
    for observable in (observables := _observables(baseline)):
        for name, terms in observable.other_broadbands:
            change = _in_each_source(baseline, partial(_with_broadband, observable, terms))
            if change["likelihood"]:
                yield (
                    f"{name} broadband" + f" in {observable.name}" * (len(observables) > 1),
                    change,
                )


def _with_cut(observable: Observable, end: str, step: float, source: Source) -> dict[str, Any]:
    return moved_cut(observable, end, step, source.measurement.points, source.options)


def moved_cut(
    observable: Observable, end: str, step: float, points: Points, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The range in the `options` that have given these points, with one `end` moved."""
    option = observable.range_option
    if not len(edges := points.edges[points.observable == observable.name]):
        return {}

    def move(ends: Any) -> list[float]:
        low, high = map(float, ends or (edges.min(), edges.max()))
        return [low + step, high] if end == "min" else [low, high + step]

    return {option: _for_each_key(options.get(option), move)}


def _wider_bins(source: Source) -> dict[str, Any]:
    return {"rebin": _for_each_key(source.options.get("rebin"), lambda count: 2 * (count or 1))}


def _with_broadband(observable: Observable, terms: Any, source: Source) -> dict[str, Any]:
    keyed: dict[str, dict[str, Any]] = {prefix: {} for prefix in source.measurement.samples}
    is_new = False
    for key in source.measurement.points.statistics:
        old = broadband_of(source.comparison.broadband, key)
        old = old if isinstance(old, str) else [*old]
        keyed[key.sample][key.observable] = new = (
            terms if key.observable == observable.name else old
        )
        is_new |= new != old
    return {"broadband": keyed if len(keyed) > 1 else keyed.popitem()[1]} if is_new else {}


def _for_each_key(value: Any, change: Callable[[Any], Any]) -> Any:
    """Of an option that may be a mapping by sample, observable or multipole."""
    if isinstance(value, Mapping):
        return {key: _for_each_key(entry, change) for key, entry in value.items()}
    return change(value)


def _of_smearing(baseline: Spec) -> Iterator[tuple[str, Variation]]:
    priors = baseline.priors.sampled
    names = [t.name(base) for t in baseline.tracers for base in _SMEARING if t.name(base) in priors]
    spreads = {name: priors[name].centre_and_width for name in names}

    def normals(shift: float, factor: float) -> Variation:
        return {
            "params": {
                name: {"prior": positive_normal(centre + shift * width, factor * width)}
                for name, (centre, width) in spreads.items()
            }
        }

    if names:
        yield "smearing fixed", {"params": {name: centre for name, (centre, _) in spreads.items()}}
        yield "smearing priors twice as wide", normals(0, 2)
        yield "smearing priors 1σ higher", normals(1, 1)
        yield "smearing priors 1σ lower", normals(-1, 1)


def _of_shape(baseline: Spec) -> Iterator[tuple[str, Variation]]:
    shapes = [tracer.shape for tracer in baseline.tracers]
    if any(tracer.has_cosmology and not tracer.shape.mode_names for tracer in baseline.tracers):
        yield "distances without the shape", {"full_shape": False}
    if any(shape.prior.is_flat for shape in shapes):
        return
    models = baseline.models
    if any(shape.mode_names for shape in shapes):
        usual = shapes[0].prior.basis.prior_width
        widths = {
            name: float(model.options.weight_prior or usual) for name, model in models.items()
        }
        for name, factor in (("half as wide", 0.5), ("three times as wide", 3)):
            changes = {n: {"weight_prior": factor * width} for n, width in widths.items()}
            yield f"weights' prior {name}", {"theory": changes}
        if any(shape.feature_name for shape in shapes):
            yield "no features", {"features": False}
        yield "template", {"weight_prior": 0}
    elif any(model.options.table or model.options.weight_prior == 0 for model in models.values()):
        free = {"spectrum": "free", "sound_horizon": None, "weight_prior": None}
        yield "free shape", free
        if any(model.options.table for model in models.values()):
            yield "reference template", free | {"weight_prior": 0}
