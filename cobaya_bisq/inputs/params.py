"""The `params` and `prior` blocks of a Cobaya input, read with Cobaya's own parsers."""

import graphlib
import inspect
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from numbers import Real
from typing import Any

from cobaya.input import merge_params_info
from cobaya.log import LoggedError
from cobaya.tools import get_external_function, get_scipy_1d_pdf
from cobaya.typing import partags

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.cosmology import HORIZONS
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.parameters import COSMOLOGY, PARAMETERS
from cobaya_bisq.inference.priors import Distribution, Function, Priors

# Each parameter in Cobaya's long form, such as {"prior": ..., "latex": ...} or {"value": ...}.
ParamsBlock = Mapping[str, Mapping[str, Any]]


class Formula:
    """A function that a user typed as text. It pickles as that text."""

    def __init__(self, text: str) -> None:
        self.text, self.__wrapped__ = text, get_external_function(text)

    def __call__(self, **arguments: float) -> float:
        return self.__wrapped__(**arguments)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Formula, (self.text,)


def declared(model: BaoModel) -> dict[str, dict[str, Any]]:
    """The `params` block that a theory brings."""
    params = {name: {"prior": dict(prior)} for name, prior in model.default_priors.items()}
    derived: dict[str, dict[str, Any]] = {name: {"derived": True} for name in model.derived_names}
    # Without bounds, GetDist fails on a flag that is nearly always set.
    for tracer in model.tracers.values():
        for flag in ("has_feature", "has_zc"):
            derived[tracer.name(flag)] |= {"min": 0, "max": 1}
    return {name: info | {"latex": model.labels[name]} for name, info in (params | derived).items()}


def declared_cosmology(with_horizons: bool = True) -> dict[str, dict[str, Any]]:
    """That of the emulator, which all components that use it share."""
    params = deepcopy(COSMOLOGY) | {name: {"derived": True} for name in HORIZONS * with_horizons}
    return {name: info | {"latex": PARAMETERS[name].latex} for name, info in params.items()}


def merged(
    models: Iterable[BaoModel], is_emulated: bool, typed: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """The theories' parameters with the user's on top, in the order of a chain's columns."""
    defaults: dict[str, Any] = declared_cosmology() if is_emulated else {}
    for model in models:
        own = declared(model)
        if shared := sorted(defaults.keys() & own.keys()):
            raise BisqError(f"Two theories have the parameter {shared[0]}. Give each a `prefix`.")
        defaults |= own
    for name, info in typed.items():
        if isinstance(info, Mapping) and (unknown := sorted(info.keys() - partags)):
            raise BisqError(
                f"`params` gives {name} the key `{unknown[0]}`. "
                f"The keys are: {', '.join(sorted(partags))}."
            )
    try:
        return merge_params_info([defaults, dict(typed)], default_derived=False)
    except LoggedError as error:
        raise BisqError(f"`params`: {error}") from None


def require_cosmology(inputs: Collection[str]) -> None:
    require_inputs(COSMOLOGY, inputs)
    for name in set(HORIZONS) & set(inputs):
        raise BisqError(f"{name} is derived, so it takes no prior or value. Set omega_b or N_eff.")


def require_inputs(defaults: Mapping[str, Any], inputs: Collection[str]) -> None:
    for name, prior in defaults.items():
        if name not in inputs:
            raise BisqError(
                f"`params` overrides {name} without a `prior` or a `value`, which makes it a "
                "derived parameter. To change its `ref`, `proposal` or `latex`, give its prior "
                f"too. The default is {prior}."
            )


def require_outputs(model: BaoModel, inputs: Collection[str]) -> None:
    for name in model.derived_names:
        if name in inputs and model.options.has_cosmology:
            raise BisqError(f"{name} follows from the cosmology, so it takes no prior or value.")
        if name in inputs:
            raise BisqError(
                f"{name} is derived, so it takes no prior or value. Set the rulers through r_d and "
                "alpha_ap (alpha_iso is the fiducial r_d over r_d), and the weights through "
                "`weight_prior`."
            )


def is_input(info: Mapping[str, Any]) -> bool:
    return "prior" in info or info.get("value") is not None


def read_priors(params: ParamsBlock, external: Mapping[str, Any] | None) -> Priors:
    inputs = {name: info for name, info in params.items() if is_input(info)}
    sampled, fixed, tied = {}, {}, {}
    for name, info in inputs.items():
        if "prior" in info:
            sampled[name] = distribution(name, info["prior"])
        elif isinstance(info["value"], Real):
            fixed[name] = float(info["value"])
        else:
            tied[name] = function(f"`params: {name}`", info["value"], inputs)
    priors = {
        name: function(f"`prior: {name}`", own, inputs) for name, own in (external or {}).items()
    }
    return Priors(sampled, fixed, in_order(tied), priors)


def function(where: str, given: str | Callable[..., float], known: Collection[str]) -> Function:
    """A function of parameters among `known`. Arguments with defaults may be anything else."""
    try:
        own = Formula(given) if isinstance(given, str) else get_external_function(given)
    except LoggedError as error:
        raise BisqError(f"{where} is neither a number nor a function: {error}") from None
    arguments = inspect.signature(own).parameters.values()
    named = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
    if unknown := [a.name for a in named if a.name not in known and a.default is a.empty]:
        raise BisqError(f"{where} depends on {unknown[0]}, but can use only {', '.join(known)}.")
    return Function(own, tuple(a.name for a in named if a.name in known))


def in_order(functions: Mapping[str, Function]) -> dict[str, Function]:
    """Each function after those that it depends on."""
    graph = {name: own.arguments for name, own in functions.items()}
    try:
        order = graphlib.TopologicalSorter(graph).static_order()
        return {name: functions[name] for name in order if name in functions}
    except graphlib.CycleError as error:
        raise BisqError(
            f"`params` defines {' by '.join(error.args[1])}. Break the circle."
        ) from None


def distribution(name: str, prior: Any) -> Distribution:
    try:
        parsed = _parsed(json.dumps(prior, default=float))
    except (KeyError, TypeError, ValueError) as error:
        raise BisqError(f"The prior of {name}, {prior}, is not valid: {error}") from None
    if not parsed.low < parsed.high:
        raise BisqError(f"The prior of {name}, {prior}, has no width. To fix it, give a number.")
    return parsed


@lru_cache(maxsize=256)
def _parsed(prior: str) -> Distribution:
    """Tracers repeat the same priors, and SciPy is slow to freeze a distribution."""
    return Distribution(get_scipy_1d_pdf(json.loads(prior)))
