"""The changes to a fit that a referee asks for, and refits under any such change."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.parameters import positive_normal
from cobaya_bisq.inputs.components import as_block
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.measurement.points import SCALE
from cobaya_bisq.result.fit import configured, with_options

# Options by their YAML names, and `params` and `prior`. Under `theory` or `likelihood` they go by
# the name of a block, and change that block alone.
Variation = Mapping[str, Any]

# Which end of the range moves, and by how much.
_CUTS: dict[str, dict[str, tuple[int, float]]] = {
    "xi": {
        "s_min + 10": (0, 10),
        "s_min − 10": (0, -10),
        "s_max − 20": (1, -20),
        "s_max + 20": (1, 20),
    },
    "pk": {
        "k_min + 0.03": (0, 0.03),
        "k_max − 0.05": (1, -0.05),
        "k_max − 0.1": (1, -0.1),
        "k_max + 0.02": (1, 0.02),
    },
}
_BROADBANDS: dict[str, dict[str, Any]] = {
    "xi": {
        "no broadband": [],
        "constant broadband": [0],
        "three-term broadband": [0, -1, -2],
        "four-term broadband": [1, 0, -1, -2],
        "spline broadband": "spline",
    },
    "pk": {
        "five-term broadband": [-1, 0, 1, 2, 3],
        "six-term broadband": [-2, -1, 0, 1, 2, 3],
        "spline broadband": "spline",
    },
}
_SMEARING = ("sigma_perp", "sigma_par", "sigma")


def varied(info: Mapping[str, Any], baseline: Configuration, variation: Variation) -> Configuration:
    """The `baseline`'s own input with this change. Parameters that it makes idle are dropped."""
    options = dict(variation)
    whole = dict(info)
    for kind in ("theory", "likelihood"):
        blocks = {name: as_block(own) for name, own in (info.get(kind) or {}).items()}
        for name, change in options.pop(kind, {}).items():
            if name not in blocks:
                raise BisqError(f"There is no {kind} {name}, only: {', '.join(blocks)}.")
            blocks[name] |= change
        whole[kind] = blocks
    whole = with_options(whole, options)
    configuration = configured(whole)
    idle = (baseline.labels.keys() - configuration.labels.keys()) & (
        info.get("params") or {}
    ).keys()
    if not idle:
        return configuration
    return configured(
        whole | {"params": {n: v for n, v in whole["params"].items() if n not in idle}}
    )


def usual_variations(baseline: Configuration) -> dict[str, Variation]:
    """By name. Some may need bins or multipoles that the files lack."""
    return dict([*_of_data(baseline), *_of_smearing(baseline), *_of_shape(baseline)])


def _of_data(baseline: Configuration) -> Iterator[tuple[str, Variation]]:
    observations = baseline.posterior.observations

    def each_likelihood(change: Callable[[dict[str, Any], Observation], Any]) -> Variation:
        blocks = baseline.info["likelihood"]
        return {"likelihood": {n: change(blocks[n], own) for n, own in observations.items()}}

    observables = sorted({o for own in observations.values() for o in own.measurement.observables})
    for observable in reversed(observables):
        for name, (end, step) in _CUTS[observable].items():
            yield name, each_likelihood(partial(_moved, observable, end, step))
    yield (
        "bins twice as wide",
        each_likelihood(lambda own, _: {"rebin": _each(own.get("rebin") or 1, lambda n: 2 * n)}),
    )
    fitted = {tuple(own.measurement.ells) for own in observations.values()}
    for name, ells in {
        "monopole alone": (0,),
        "ℓ = 0, 2": (0, 2),
        "ℓ = 0, 2, 4": (0, 2, 4),
    }.items():
        if fitted != {ells}:
            yield name, {"ells": [*ells]}
    for observable in reversed(observables):
        for name, terms in _BROADBANDS[observable].items():
            change = each_likelihood(partial(_with_broadband, observable, terms))
            if any(change["likelihood"].values()):
                yield name + f" in {observable}" * (len(observables) > 1), change


def _moved(
    observable: str, end: int, step: float, block: dict[str, Any], observation: Observation
) -> dict[str, Any]:
    points, option = observation.measurement.points, f"{SCALE[observable]}_range"
    if not len(edges := points.edges[points.observable == observable]):
        return {}

    def move(ends: Any) -> list[float]:
        ends = ends or (edges.min(), edges.max())
        return [float(own + step * (index == end)) for index, own in enumerate(ends)]

    return {option: _each(block.get(option), move)}


def _with_broadband(observable: str, terms: Any, _: object, observation: Observation) -> Any:
    keyed: dict[str, dict[str, Any]] = {prefix: {} for prefix in observation.prefixes}
    is_new = False
    for key in observation.statistics:
        own = observation.broadband_of(key)
        own = own if isinstance(own, str) else [*own]
        is_new |= key.observable == observable and own != terms
        keyed[key.sample][key.observable] = terms if key.observable == observable else own
    return {"broadband": keyed if len(keyed) > 1 else keyed.popitem()[1]} if is_new else {}


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    """Of an option that may be a mapping by sample, observable or multipole."""
    if isinstance(value, Mapping):
        return {key: _each(own, change) for key, own in value.items()}
    return change(value)


def _of_smearing(baseline: Configuration) -> Iterator[tuple[str, Variation]]:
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
        yield "smearing fixed", {"params": {name: own[0] for name, own in spreads.items()}}
        yield "smearing priors twice as wide", normals(0, 2)
        yield "smearing priors 1σ higher", normals(1, 1)
        yield "smearing priors 1σ lower", normals(-1, 1)


def _of_shape(baseline: Configuration) -> Iterator[tuple[str, Variation]]:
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
