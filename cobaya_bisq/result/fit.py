"""A whole fit in one call, with no Cobaya run and nothing on disk."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from cobaya.yaml import InputSyntaxError, yaml_load_file

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.options import ModelOptions, SamplerOptions
from cobaya_bisq.inputs.completion import complete
from cobaya_bisq.inputs.components import (
    THEORY,
    as_block,
    class_of,
    foreign_components,
    importance_block,
)
from cobaya_bisq.inputs.configuration import Configuration, refuse_unbatched
from cobaya_bisq.inputs.distances import DISTANCES
from cobaya_bisq.inputs.source import JOINT, OBSERVABLES, OPTIONS
from cobaya_bisq.measurement import Measurement, ReadOptions
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.result import THRESHOLD
from cobaya_bisq.result.result import Result

_OF_SAMPLER = [*SamplerOptions.model_fields]
_OF_THEORY = [name for name in ModelOptions.model_fields if name not in _OF_SAMPLER]
_OF_LIKELIHOOD = [name for options in OPTIONS for name in options.model_fields]
_OPTIONS = dict.fromkeys(
    [*_OF_THEORY, *_OF_LIKELIHOOD, *_OF_SAMPLER, "params", "prior", "packages_path"]
)


def fit(
    info: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    /,
    *,
    params: Mapping[str, Any] | None = None,
    prior: Mapping[str, Any] | None = None,
    packages_path: str | os.PathLike[str] | None = None,
    threshold: float = THRESHOLD,
    allow: Collection[str] = (),
    name: str | None = None,
    **options: Any,
) -> Result:
    """Fit BAO data by importance sampling.

    `options` are those of BasisTheory, the likelihoods and ImportanceSampler, by their YAML
    names, and `params` and `prior` are Cobaya's blocks. `data` may be files, arrays or a
    Measurement:

        fit(data="xi.txt", covariance="cov.txt", s_range=[50, 150], reconstruction="recsym")

    `observables` is ["xi"], ["pk"] or both. Without it, a `k_range` stands for P(k).

    `info` is a whole Cobaya input, as a mapping or a YAML file. Options given beside it replace
    its own, in every theory and every likelihood of multipoles. `name` labels the result in tables
    and figures, and `allow` names problems that are to withhold nothing.
    """
    options |= {"params": params, "prior": prior, "packages_path": packages_path}
    whole = described(info, options)
    name = name or Path(whole.get("output") or "fit").name
    return Result.draw(configured(whole), sampler_options(whole, options), name, threshold, allow)


def described(
    info: Mapping[str, Any] | str | os.PathLike[str] | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The Cobaya input that these arguments of `fit` stand for."""
    if info is not None:
        return with_options(read_input(info), options)
    refuse_unknown(options, _OPTIONS)
    kind, options = _likelihood_for(options)
    whole = {"theory": {THEORY: {"weights": "marginalised"}}, "likelihood": {kind: {}}}
    return with_options(whole, options)


def with_options(info: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with these options in every theory and every likelihood of multipoles."""
    refuse_unknown(options, _OPTIONS)
    whole = dict(info)
    for kind, names in (("theory", _OF_THEORY), ("likelihood", _OF_LIKELIHOOD)):
        if given := {key: options[key] for key in names if key in options}:
            whole[kind] = {
                key: own if class_of(key, own) == DISTANCES else (own or {}) | given
                for key, own in (whole.get(kind) or {}).items()
            }
    for block in ("params", "prior"):
        whole[block] = dict(whole.get(block) or {}) | dict(options.get(block) or {})
    if options.get("packages_path") is not None:
        whole["packages_path"] = str(Path(options["packages_path"]).absolute())
    return whole


def _likelihood_for(options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Its class, and the options that are left for it."""
    given = {name: value for name, value in options.items() if value is not None}
    observables = ReadOptions.parse({"observables": given.get("observables")}).observables
    if observables is None and isinstance(given.get("data"), Measurement):
        observables = tuple(given["data"].observables)
    elif observables is None and "k_range" in given:
        observables = ("xi", "pk") if "s_range" in given else ("pk",)
    for kind, own in OBSERVABLES.items():
        if own == (observables or ("xi",)):
            return kind, {name: value for name, value in given.items() if name != "observables"}
    return JOINT, given | {"observables": given.get("observables") or list(observables or ())}


def configured(info: Mapping[str, Any]) -> Configuration:
    """A new input, completed from its data and set up for the importance sampler."""
    whole = dict(info)
    refuse_unbatched([*foreign_components(whole)])
    for kind in ("theory", "likelihood"):
        whole[kind] = {name: as_block(own) for name, own in (info.get(kind) or {}).items()}
    complete(whole)
    return Configuration.read(whole)


def read_input(info: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    if isinstance(info, Mapping):
        return dict(info)
    is_path = isinstance(info, str | os.PathLike)
    if not is_path or Path(info).suffix not in (".yaml", ".yml"):
        raise BisqError(
            "The first argument of `fit` is a Cobaya input: a mapping or a .yaml file. "
            "Give measurements as `data=`."
        )
    if not Path(info).is_file():
        raise BisqError(f"{info}: no such file. Check the path.")
    try:
        found = yaml_load_file(str(info))
    except InputSyntaxError as error:
        raise BisqError(f"{info} is not valid YAML: {error}") from None
    if not isinstance(found, dict) or not found:
        raise BisqError(f"{info} is empty, or holds no `key: value` lines.")
    return found


def sampler_options(info: Mapping[str, Any], changes: Mapping[str, Any]) -> SamplerOptions:
    """Those of the input's ImportanceSampler if it has one, with any among `changes`."""
    typed = dict(importance_block(info.get("sampler") or {}) or {})
    own = {name: typed[name] for name in typed.keys() - {"class", "version", "sampler_type"}}
    return SamplerOptions.parse(own | {key: changes[key] for key in _OF_SAMPLER if key in changes})
