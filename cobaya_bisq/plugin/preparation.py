"""The one Spec of a Cobaya run, which all our components translate."""

import threading
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.tools import str_to_list

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix
from cobaya_bisq.plugin import caller
from cobaya_bisq.plugin.caller import GET_MODEL, MODEL, RUN, UPDATE_INFO, frame_of, variable
from cobaya_bisq.plugin.priors import evaluate_derived_priors, with_optional_arguments
from cobaya_bisq.result import storage
from cobaya_bisq.spec import Spec, resolve


class _Pending(threading.local):
    """A Spec on its way from the call of `update_info` that `filled` it in, to the model."""

    filled: FrameType | None = None
    builder: FrameType | None = None
    spec: Spec


_pending = _Pending()


def spec_of_input() -> tuple[Spec, str] | None:
    """That of the input whose defaults are being filled in, and the name of the present block."""
    if (frame := frame_of(UPDATE_INFO)) is None:
        return None
    if _pending.filled is not frame:
        info, is_whole = variable(frame, "input_info"), variable(frame, "add_aggr_chi2")
        post = None if is_whole else caller.post()
        spec = resolve(_after_post(post) if post else info)
        if not post:
            _check_before_deleting(spec)
            for name, outputs in spec.derived_priors.items():
                if name in (info.get("prior") or ()):
                    info["prior"][name] = with_optional_arguments(info["prior"][name], outputs)
        # Anyone else may edit the input before they build a model of it.
        builder = post or frame_of(RUN, GET_MODEL)
        _pending.filled, _pending.spec = frame, spec
        _pending.builder = builder if builder is frame.f_back else None
    return _pending.spec, variable(frame, "name")


def model_being_built() -> Any:
    if (frame := frame_of(MODEL)) is None:
        raise BisqError("Our components work within a model. Use `cobaya.get_model`.")
    return variable(frame, "self")


def spec_of_model() -> Spec:
    """That of the model that is being built."""
    model, frame = model_being_built(), frame_of(MODEL)
    if not hasattr(model, "bisq_spec"):
        post = caller.post()
        is_pending = frame and _pending.builder is frame.f_back
        spec = _pending.spec if is_pending else resolve(_after_post(post) if post else model.info())
        vars(_pending).clear()
        model.bisq_spec = spec
        if post:
            _drop_forbidden_rows(spec, variable(post, "in_collections"))
        else:
            evaluate_derived_priors(model, spec)
    return model.bisq_spec


def require_same_weights(spec: Spec, theory: str) -> None:
    """In `post`, a theory must give the weights that the chain has, unless it replaces them all."""
    post = caller.post()
    if not post or variable(post, "dropped_theory").isdisjoint(spec.models[theory].derived_names):
        return

    def settings(spec: Spec) -> object:
        model = spec.models[theory]
        sources = {spec.source_of[p].settings for p in model.tracers if p in spec.source_of}
        return vars(model.options), model.modes_are_given, sources

    parent = resolve(variable(post, "info_in") | {"packages_path": spec.info.get("packages_path")})
    if theory not in parent.models:
        return
    has_old_modes = (
        parent.models[theory].mode_names and "mode_format" not in parent.info["theory"][theory]
    )
    if has_old_modes or settings(parent) != settings(spec):
        raise BisqError(
            "`post` can recompute this theory only with the chain's own options and likelihoods, "
            "on which its weights depend. Remove and add those likelihoods unchanged, or run a "
            "new chain."
        )


class SettingsBackup:
    """A copy of the updated YAML, which any later `--force` deletes before it checks a thing."""

    def __init__(self) -> None:
        output, self._prefix = caller.output(), None
        if output and mpi.is_main_process():
            prefix = Prefix(Path(output.folder).absolute(), output.prefix)
            # A minimiser's settings go under another name.
            is_chain = Path(output.file_updated).name == prefix.file("updated.yaml").name
            self._prefix = prefix if is_chain else None
        self.is_due = self._prefix is not None

    def write(self) -> None:
        self.is_due = False
        if self._prefix:
            storage.back_up_settings(self._prefix)

    def restore(self) -> None:
        if self._prefix:
            storage.restore_settings(self._prefix)


def _check_before_deleting(spec: Spec) -> None:
    """Set the whole fit up now, if `--force` is about to delete samples."""
    output = caller.output()
    if output and output.force and output.find_collections():
        _ = spec.posterior
        if spec.completed.blocks("sampler"):
            spec.require_batched()
        elif not spec.unbatched:
            spec.require_known_parameters()


def _after_post(post: FrameType) -> dict[str, Any]:
    """The chain's input, less what `post` removes and with what it adds."""
    stored, removed, added = (variable(post, name) for name in ("info_in", "remove", "add"))
    folders = (variable(post, n).get("packages_path") for n in ("info_post", "info", "info_in"))
    info: dict[str, Any] = {"packages_path": next(filter(None, folders), None)}
    for section in ("params", "prior", "theory", "likelihood"):
        gone = str_to_list(removed.get(section) or [])
        info[section] = {n: old for n, old in (stored.get(section) or {}).items() if n not in gone}
        for name, new in (added.get(section) or {}).items():
            is_merged = section == "theory" and isinstance(new or {}, Mapping)
            info[section][name] = (
                {**info[section].get(name, {}), **(new or {})} if is_merged else new
            )
    return info


def _drop_forbidden_rows(spec: Spec, collections: list[Any]) -> None:
    """Cobaya gives rows each other's weights if it has to skip one, so leave it none to skip."""
    for collection in collections:
        values = {name: column.to_numpy() for name, column in collection.data.items()}
        count = len(collection.data)
        values |= spec.priors.completed(values, count)
        is_allowed = np.isfinite(spec.priors.log_density(values, count))
        if is_allowed.any():  # otherwise Cobaya has its own message
            collection.reweight(1.0 * is_allowed, with_batch=[])
