"""From the options of an XiLikelihood to its files, their checksums, and an Observation."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.datasets import DATASETS, dataset_files
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, verified
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ComparisonOptions
from cobaya_bisq.measurement import (
    Measurement,
    ReadOptions,
    absolute,
    input_files,
    read_joint,
    read_mocks,
)
from cobaya_bisq.measurement.sources import is_paths
from cobaya_bisq.options import Options, option

MEASUREMENT = ".measurement.npz"
# The check before `--force` and `initialize` share one read, since a long covariance takes seconds.
_read_ahead: dict[str, Observation] = {}


class SourceOptions(Options):
    data: Any = option(
        None, "a file, a list of files (one for each multipole), arrays, or a Measurement"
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
    paths = {name: absolute(typed[name]) for name in ("data", "covariance") if name in typed}
    if isinstance(typed.get("reduce"), dict) and "mocks" in typed["reduce"]:
        paths["reduce"] = typed["reduce"] | {"mocks": absolute(typed["reduce"]["mocks"])}
    return paths


class Source:
    """Where one likelihood's data come from. Files must have a stored chain's `checksums`."""

    def __init__(self, typed: Mapping[str, Any]) -> None:
        given = _DEFAULTS | dict(typed)
        self._data, self._covariance = _sources(given)
        self._reading = ReadOptions.pick(given)
        self._options = ComparisonOptions.pick(given)
        self._mocks = self._options.reduce.mocks if self._options.reduce else None
        self.files: list[Path] = input_files(self._data, self._covariance)
        self.files += input_files(self._mocks)
        # An installed data set has its own checksums, and may be reinstalled elsewhere.
        self.dataset = DATASETS.get(str(given["dataset"]))
        self.own_files = [] if given["dataset"] else self.files
        self.checksums = verified(self.files, given["checksums"])
        self._is_joint = isinstance(self._data, Mapping) and (
            all(map(is_paths, self._data.values()))
        )
        settings: list[Any] = [self.checksums, list(self._data) if self._is_joint else None]
        settings += [
            each.model_dump(exclude_unset=True, exclude={"reduce": {"mocks"}})
            for each in (self._reading, self._options)
        ]
        self.fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()

    def read_ahead(self) -> Observation:
        observation = self.read()
        if self._is_all_files():
            _read_ahead[self.fingerprint] = observation
        return observation

    def read(self) -> Observation:
        if self._is_all_files() and self.fingerprint in _read_ahead:
            return _read_ahead.pop(self.fingerprint)
        options, reading, mocks = self._options, self._reading, None
        if self._is_joint:
            if options.prefix or self._mocks is not None:
                raise BisqError("Joint `data` take neither `prefix` nor `reduce: {mocks}`.")
            measurements, covariance = read_joint(self._data, self._covariance, **dict(reading))
        else:
            measurement = self._measurement()
            measurements, covariance = {options.prefix or "": measurement}, measurement.covariance
            if options.reduce and self._mocks is not None:
                own: dict[str, Any] = {
                    "units": reading.units,
                    "h": reading.h,
                } | options.reduce.mocks_options
                mocks = read_mocks(self._mocks, measurement, **own)
                mocks = mocks * math.sqrt(reading.covariance_scale)
        return Observation(
            measurements, covariance, options.broadband, options.n_mocks, options.reduce, mocks
        )

    def on_disk(self, block: Mapping[str, Any], stem: Path) -> dict[str, Any]:
        """The likelihood's `block`, with what was given from Python saved in files at `stem`."""
        block = dict(block)
        if self._is_all_files():
            return block
        verified(self.files, block.pop("checksums", None))
        observation, options = self.read(), self._options
        if self._is_joint and not is_paths(self._covariance):
            if not isinstance(self._covariance, Mapping):
                block["covariance"] = _saved(
                    np.asarray(self._covariance, float), stem, "covariance"
                )
        elif not self._is_joint:
            block = {n: own for n, own in block.items() if n not in ReadOptions.model_fields}
            block |= {"data": f"{stem}{MEASUREMENT}", "covariance": None, "dataset": None}
            observation.measurements[options.prefix or ""].save(block["data"])
            if observation.compression_mocks is not None:
                mocks = _saved(observation.compression_mocks, stem, "mocks")
                block["reduce"] = block["reduce"] | {"mocks": mocks, "mocks_options": {}}
        return block

    def _is_all_files(self) -> bool:
        """The fingerprint covers files, but not arrays."""
        sources = [*self._data.values()] if self._is_joint else [self._data]
        return all(s is None or is_paths(s) for s in [*sources, self._covariance, self._mocks])

    def _measurement(self) -> Measurement:
        measurement = self._data
        if isinstance(measurement, str) and measurement.endswith(MEASUREMENT):
            measurement = Measurement.load(measurement)
        if not isinstance(measurement, Measurement):
            return Measurement.read(measurement, self._covariance, **dict(self._reading))
        unused = self._reading.model_dump(exclude_defaults=True, exclude={"covariance_scale"})
        if unused or self._covariance is not None:
            raise BisqError(
                f"`data` is a Measurement, which is already read and cut. Give "
                f"{', '.join(unused) or 'covariance'} to Measurement.read instead."
            )
        scale = self._reading.covariance_scale
        return replace(measurement, covariance=scale * measurement.covariance)


def _saved(array: Array, stem: Path, kind: str) -> str:
    with atomic_path(path := stem.with_name(f"{stem.name}.{kind}.npy")) as scratch:
        np.save(scratch, array)
    return str(path)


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
