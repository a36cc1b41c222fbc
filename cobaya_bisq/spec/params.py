"""The `params` and `prior` blocks of a Cobaya input. Cobaya parses whatever a user typed there."""

import graphlib
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from cobaya_bisq.cosmology.emulator import HORIZONS
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.priors import Distribution, Function, Priors

# Each parameter in Cobaya's long form, such as {"prior": ..., "latex": ...} or {"value": ...}.
ParamsBlock = dict[str, dict[str, Any]]


class Formula:
    """A function that a user typed as text. It pickles as that text."""

    def __init__(self, text: str) -> None:
        from cobaya.tools import get_external_function

        self.text, self.__wrapped__ = text, get_external_function(text)

    def __call__(self, **arguments: float) -> float:
        return self.__wrapped__(**arguments)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Formula, (self.text,)


def is_input(info: Mapping[str, Any]) -> bool:
    return "prior" in info or info.get("value") is not None


def is_defined(typed: Any) -> bool:
    """Whether an entry of the user's block gives a prior, a value or a formula."""
    if not isinstance(typed, Mapping):
        return typed is not None
    return is_input(typed) or not isinstance(typed.get("derived", True), bool)


def formulae_among(names: Collection[str], typed: Mapping[str, Any]) -> dict[str, Function]:
    """Those of these parameters that the user derives. They may take any code's parameters."""
    formulae = {}
    for name in [name for name in names if isinstance(typed.get(name), Mapping)]:
        if is_defined(info := typed[name]) and not is_input(info):
            plain = _function(f"`params: {name}`", info["derived"], None)
            inner = formulae_among(plain.names, {**typed, name: None})
            formulae[name] = Function(plain.function, plain.names, inner)
    return formulae


def merged(defaults: ParamsBlock, typed: Mapping[str, Any]) -> ParamsBlock:
    """Our parameters with the user's on top, in the order of a chain's columns."""
    if not typed:
        return defaults

    from cobaya.input import merge_params_info
    from cobaya.log import LoggedError
    from cobaya.typing import partags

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


def usual_in(params: ParamsBlock, defaults: ParamsBlock) -> list[str]:
    """The parameters of a stored chain that its user did not set."""
    return [
        name
        for name, info in params.items()
        if name.startswith("chi2__")
        or (
            name in defaults
            and all(info.get(k) == defaults[name].get(k) for k in ("prior", "value"))
        )
    ]


def require_roles(defaults: ParamsBlock, params: ParamsBlock, has_cosmology: bool) -> None:
    """Our inputs must stay inputs, and our derived parameters derived."""
    for name, default in defaults.items():
        if is_input(default) == is_input(params[name]):
            continue
        if is_input(default):
            raise BisqError(
                f"`params` overrides {name} without a `prior` or a `value`, which makes it a "
                "derived parameter. To change its `ref`, `proposal` or `latex`, give its prior "
                f"too. The default is {default.get('prior', default.get('value'))}."
            )
        cause, remedy = "is derived", "Set omega_b or N_eff"
        if name not in HORIZONS and has_cosmology:
            cause, remedy = "follows from the cosmology", "Set the cosmological parameters"
        elif name not in HORIZONS:
            remedy = (
                "Set the rulers through r_d and alpha_ap (alpha_iso is the fiducial r_d over r_d), "
                "and the weights through `weight_prior`"
            )
        raise BisqError(
            f"{name} {cause}, so it takes no prior or value in `params`. {remedy}, or put a "
            "function of it in the `prior` block."
        )


def read_priors(
    params: ParamsBlock,
    defaults: ParamsBlock,
    external: Mapping[str, Any],
    formulae: Mapping[str, Function],
) -> Priors:
    inputs = {name: info for name, info in params.items() if is_input(info)}
    sampled, fixed, tied = {}, {}, {}
    for name, info in inputs.items():
        if "prior" in info:
            is_ours = repr(info["prior"]) == repr(defaults.get(name, {}).get("prior"))
            sampled[name] = (
                Distribution.of(info["prior"]) if is_ours else _typed(name, info["prior"])
            )
        elif info["value"] is True:
            raise BisqError(
                f"`params` has {name}: true, which is how a chain's YAML shows a Python function. "
                "Give that function again, or open the chain with `Chain`."
            )
        elif isinstance(info["value"], Real):
            fixed[name] = float(info["value"])
        else:
            tied[name] = _function(f"`params: {name}`", info["value"], inputs)
    priors = {n: _function(f"`prior: {n}`", f, params, formulae) for n, f in external.items()}
    return Priors(sampled, fixed, _in_order(tied), priors)


def read_formulae(params: ParamsBlock, known: Collection[str]) -> dict[str, Function]:
    """The user's own derived parameters, each as a function of parameters that have no formula."""
    functions = {
        name: _function(f"`params: {name}`", info["derived"], known)
        for name, info in params.items()
        if not isinstance(info.get("derived", False), bool) and not is_input(info)
    }
    composed: dict[str, Function] = {}
    for name, function in _in_order(functions).items():
        inner = {n: composed[n] for n in function.names if n in composed}
        composed[name] = Function(function.function, function.names, inner)
    return composed


def _function(
    where: str,
    given: str | Callable[..., float],
    known: Collection[str] | None,
    inner: Mapping[str, Function] = {},
) -> Function:
    """A function of parameters among `known`, or of any. Arguments with defaults may be others."""
    from cobaya.log import LoggedError
    from cobaya.tools import get_external_function

    try:
        function = Formula(given) if isinstance(given, str) else get_external_function(given)
    except LoggedError as error:
        raise BisqError(f"{where} is neither a number nor a function: {error}") from None
    arguments = inspect.signature(function).parameters.values()
    named = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
    known = [a.name for a in named if a.default is a.empty] if known is None else known
    if unknown := [a.name for a in named if a.name not in known and a.default is a.empty]:
        raise BisqError(f"{where} depends on {unknown[0]}, but can use only {', '.join(known)}.")
    names = tuple(a.name for a in named if a.name in known)
    return Function(function, names, {name: inner[name] for name in names if name in inner})


def _in_order(functions: Mapping[str, Function]) -> dict[str, Function]:
    """Each function after those that it depends on."""
    try:
        order = graphlib.TopologicalSorter(
            {n: f.names for n, f in functions.items()}
        ).static_order()
        return {name: functions[name] for name in order if name in functions}
    except graphlib.CycleError as error:
        circle = " by ".join(error.args[1])
        raise BisqError(f"`params` defines {circle}. Break the circle.") from None


def _typed(name: str, prior: Any) -> Distribution:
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
    from cobaya.tools import get_scipy_1d_pdf

    frozen = get_scipy_1d_pdf(json.loads(prior))
    return Distribution(frozen.dist.name, **frozen.kwds)
