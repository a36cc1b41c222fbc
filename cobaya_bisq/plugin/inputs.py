"""From the options of an XiLikelihood to its files, their checksums, and an Observation."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.datasets import dataset_files
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import (
    Measurement,
    ReadOptions,
    absolute,
    input_files,
    read_joint,
    read_mocks,
)
from cobaya_bisq.measurement.sources import is_paths
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.options import ComparisonOptions
from cobaya_bisq.options import Options, option
from cobaya_bisq.plugin.record import verified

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


def absolute_paths(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that hold paths, made absolute."""
    paths = {name: absolute(typed[name]) for name in ("data", "covariance") if name in typed}
    if isinstance(typed.get("reduce"), dict) and "mocks" in typed["reduce"]:
        paths["reduce"] = typed["reduce"] | {"mocks": absolute(typed["reduce"]["mocks"])}
    return paths


class Inputs:
    """Refuses files that differ from the `checksums` of a stored chain."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._data, self._covariance = _sources(given)
        self._reading = ReadOptions.parse({name: given[name] for name in ReadOptions.model_fields})
        self._options = ComparisonOptions.pick(given)
        self._mocks = self._options.reduce.mocks if self._options.reduce else None
        self.files: list[Path] = input_files(self._data, self._covariance)
        self.files += input_files(self._mocks)
        # An installed data set has its own checksums, and may be reinstalled elsewhere.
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

    def read_ahead(self) -> None:
        observation = self.read()
        if self._is_all_files():
            _read_ahead[self.fingerprint] = observation

    def read(self) -> Observation:
        if isinstance(self._data, Observation):
            return self._data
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

    def _is_all_files(self) -> bool:
        """The fingerprint covers files, but not arrays."""
        sources = [*self._data.values()] if self._is_joint else [self._data]
        return all(s is None or is_paths(s) for s in [*sources, self._covariance, self._mocks])

    def _measurement(self) -> Measurement:
        if not isinstance(self._data, Measurement):
            return Measurement.read(self._data, self._covariance, **dict(self._reading))
        unused = self._reading.model_dump(exclude_defaults=True, exclude={"covariance_scale"})
        if unused or self._covariance is not None:
            raise BisqError(
                f"`data` is a Measurement, which is already read and cut. Give "
                f"{', '.join(unused) or 'covariance'} to Measurement.read instead."
            )
        return replace(
            self._data, covariance=self._data.covariance * self._reading.covariance_scale
        )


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
