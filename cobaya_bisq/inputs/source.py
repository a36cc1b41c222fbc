"""From the options of a likelihood to its files, their checksums, and an Observation."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.datasets import DATASETS, dataset_files
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, verified
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ComparisonOptions
from cobaya_bisq.measurement import Measurement, ReadOptions, absolute, input_files, read_mocks
from cobaya_bisq.measurement.options import StoredReadOptions
from cobaya_bisq.measurement.reading import read
from cobaya_bisq.measurement.sources import is_paths
from cobaya_bisq.options import Options, option

MEASUREMENT = ".measurement.npz"
XI, PK, JOINT = (f"cobaya_bisq.{kind}Likelihood" for kind in ("Xi", "Pk", "Joint"))
# What each likelihood fits, and the options that it lacks.
OBSERVABLES = {XI: ("xi",), PK: ("pk",), JOINT: "all"}
WITHOUT = {
    XI: ("observables", "k_range", "k_edges", "covariance_k_range", "shot_noise"),
    PK: ("observables", "s_range", "s_edges", "covariance_s_range", "dataset"),
    JOINT: ("dataset",),
}
_PATHS = ("data", "covariance", "window", "window_bins")
# The check before `--force` and `initialize` share one read, since a long covariance takes seconds.
_read_ahead: dict[str, Observation] = {}


class SourceOptions(Options):
    data: Any = option(
        None,
        "a file, a list of files, arrays or a Measurement; or {sample: any of those but the last}",
    )
    covariance: Any = option(None, "a covariance, its inverse, or a set of mock measurements")
    dataset: str | None = option(
        None,
        "in place of both: demo (a shipped mock), or one that cobaya-install fetches: "
        "boss_dr12_z038, boss_dr12_z051 or boss_dr12_z061",
    )


OPTIONS = (SourceOptions, ReadOptions, ComparisonOptions)
_DEFAULTS = {"checksums": None, "packages_path": None} | {
    name: field.default for options in OPTIONS for name, field in options.model_fields.items()
}


def absolute_paths(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that hold paths, made absolute."""
    paths = {name: absolute(typed[name]) for name in _PATHS if name in typed}
    if isinstance(typed.get("reduce"), dict) and "mocks" in typed["reduce"]:
        paths["reduce"] = typed["reduce"] | {"mocks": absolute(typed["reduce"]["mocks"])}
    return paths


class Source:
    """Where the data of a likelihood of this `kind` come from.

    Files must have a stored chain's `checksums`.
    """

    def __init__(self, kind: str, typed: Mapping[str, Any]) -> None:
        given = _DEFAULTS | dict(typed)
        self._kind, (self._data, self._covariance) = kind, _sources(given)
        self._reading = (StoredReadOptions if given["checksums"] else ReadOptions).pick(given)
        self._options = ComparisonOptions.pick(given)
        self._mocks = self._options.reduce.mocks if self._options.reduce else None
        self._sources = [self._data, self._covariance, self._mocks, *map(given.get, _PATHS[2:])]
        self.files: list[Path] = input_files(*self._sources)
        # An installed data set has its own checksums, and may be reinstalled elsewhere.
        self.dataset = DATASETS.get(str(given["dataset"]))
        self.own_files = [] if given["dataset"] else self.files
        self.checksums = verified(self.files, given["checksums"])
        is_keyed = isinstance(self._data, Mapping) and is_paths(self._data)
        settings: list[Any] = [self.checksums, list(self._data) if is_keyed else None]
        settings += [
            each.typed(exclude_unset=True, exclude={"reduce": {"mocks"}})
            for each in (self._reading, self._options)
        ]
        self.fingerprint = hashlib.sha256(
            repr(settings + [kind] * (kind != XI)).encode()
        ).hexdigest()

    def read_ahead(self) -> Observation:
        observation = self.read()
        if self._is_all_files():
            _read_ahead[self.fingerprint] = observation
        return observation

    def read(self) -> Observation:
        if self._is_all_files() and self.fingerprint in _read_ahead:
            return _read_ahead.pop(self.fingerprint)
        options, reading, mocks = self._options, self._reading, None
        measurement = self._measurement()
        if (options.prefix or self._mocks is not None) and measurement.samples != [""]:
            raise BisqError("`data` of named samples take neither `prefix` nor `reduce: {mocks}`.")
        if options.reduce and self._mocks is not None:
            own = reading.typed(include={"units", "h", "shot_noise"}) | options.reduce.mocks_options
            mocks = read_mocks(self._mocks, measurement, **own) * math.sqrt(
                reading.covariance_scale
            )
        if options.prefix:
            measurement = measurement.of_sample(options.prefix)
        return Observation(measurement, options.broadband, options.n_mocks, options.reduce, mocks)

    def on_disk(self, block: Mapping[str, Any], stem: Path) -> dict[str, Any]:
        """The likelihood's `block`, with what was given from Python saved in files at `stem`."""
        block = dict(block)
        if self._is_all_files():
            return block
        verified(self.files, block.pop("checksums", None))
        block = {
            name: own
            for name, own in block.items()
            if name not in [*ReadOptions.model_fields, *SourceOptions.model_fields]
        }
        block["data"] = f"{stem}{MEASUREMENT}"
        self._measurement().save(block["data"])
        if self._mocks is not None:
            with atomic_path(path := stem.with_name(f"{stem.name}.mocks.npy")) as scratch:
                np.save(scratch, np.asarray(self.read().compression_mocks))
            block["reduce"] = block["reduce"] | {"mocks": str(path), "mocks_options": {}}
        return block

    def _is_all_files(self) -> bool:
        """The fingerprint covers files and plain lists of bins, but not arrays."""
        *sources, bins = self._sources
        are_plain = isinstance(bins, list) and all(type(own) in (int, float) for own in bins)
        return all(own is None or is_paths(own) for own in sources + [bins] * (not are_plain))

    def _measurement(self) -> Measurement:
        measurement, wanted = self._data, self._reading.observables or OBSERVABLES[self._kind]
        if isinstance(measurement, str) and measurement.endswith(MEASUREMENT):
            measurement = Measurement.load(measurement)
        if not isinstance(measurement, Measurement):
            options = self._reading.model_copy(update={"observables": wanted})
            return read(measurement, self._covariance, options)
        unused = self._reading.typed(
            exclude_defaults=True, exclude={"covariance_scale", "observables"}
        )
        if unused or self._covariance is not None:
            raise BisqError(
                f"`data` is a Measurement, which is already read and cut. Give "
                f"{', '.join(unused) or 'covariance'} to Measurement.read instead."
            )
        if wanted != "all" and set(wanted) != set(measurement.observables):
            raise BisqError(
                f"`data` is a Measurement of {measurement.points.summary()}, but this fit is of "
                f"{' and '.join(wanted)}. Use the likelihood, or the `observables`, for those."
            )
        scale = self._reading.covariance_scale
        return replace(measurement, covariance=scale * measurement.covariance)


def options_of(kind: str) -> list[str]:
    return [name for each in OPTIONS for name in each.model_fields if name not in WITHOUT[kind]]


def _sources(given: Mapping[str, Any]) -> tuple[Any, Any]:
    if (given["data"] is None) == (given["dataset"] is None):
        raise BisqError("Give either `data` and `covariance`, or a `dataset`.")
    if given["dataset"] is None:
        return given["data"], given["covariance"]
    if given["covariance"] is not None:
        raise BisqError("A `dataset` brings its own covariance. Leave `covariance` out.")
    if given["dataset"] == "demo":
        return str(SHIPPED / "demo" / "xi.txt"), str(SHIPPED / "demo" / "covariance.txt")
    return dataset_files(given["dataset"], given["packages_path"])
