"""Keeping chains whole through `--force` and `post`, where Cobaya alone would not."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import mpi

from cobaya_bisq.inference.priors import Priors
from cobaya_bisq.inputs.components import importance_block
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.inputs.params import read_priors
from cobaya_bisq.plugin import caller
from cobaya_bisq.result.storage import back_up_settings, restore_settings


def check_before_deleting(info: Mapping[str, Any]) -> None:
    """Set the whole fit up once more, if `--force` is about to delete samples."""
    output = caller.run_output()
    if output and output.force and output.find_collections():
        configuration = Configuration.read(info)
        if importance_block(info.get("sampler") or {}) is not None:
            configuration.require_batched()
        elif not configuration.foreign:
            configuration.require_known_parameters()


class SettingsBackup:
    """A copy of the updated YAML, which any later `--force` deletes before it checks a thing."""

    def __init__(self) -> None:
        output, self._prefix, self.is_due = caller.run_output(), Path(), False
        if output and mpi.is_main_process():
            self._prefix = Path(output.folder, output.prefix).absolute()
            # A minimiser's settings go under another name.
            self.is_due = Path(output.file_updated).name == f"{output.prefix}.updated.yaml"
        self._is_kept = self.is_due

    def write(self) -> None:
        self.is_due = False
        back_up_settings(self._prefix)

    def restore(self) -> None:
        if self._is_kept:
            restore_settings(self._prefix)


def drop_rows_that_post_forbids() -> None:
    """Cobaya gives rows each other's weights if it has to skip one, so leave it none to skip."""
    collections, info = caller.post_input()
    if not collections:
        return
    priors = read_priors(info["params"], info["prior"])
    for collection in collections:
        allowed = _is_allowed(priors, collection.data)
        if allowed.any():  # otherwise Cobaya has its own message
            collection.reweight(1.0 * allowed, with_batch=[])


def _is_allowed(priors: Priors, rows: Any) -> Any:
    sampled = {name: rows[name].to_numpy() for name in priors.sampled}
    return np.isfinite(priors.log_density(priors.completed(sampled, len(rows)), len(rows)))
