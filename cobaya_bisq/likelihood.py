"""The Cobaya Likelihood of measured correlation function multipoles."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cobaya.likelihood import Likelihood

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Measurement, ReadOptions, absolute, input_files
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.options import ComparisonOptions, prefixed
from cobaya_bisq.options import Options, option
from cobaya_bisq.plugin.checksums import verified
from cobaya_bisq.plugin.component import Component, logged
from cobaya_bisq.theory import LOG_LIKELIHOOD


class SourceOptions(Options):
    data: Any = option(None, "a file, a list of files (one for each multipole), or arrays")
    covariance: Any = option(None, "a covariance, its inverse, or a set of mock measurements")
    dataset: str | None = option(
        None, "in place of both, a data set that cobaya-install fetches, such as boss_dr12_z061"
    )


_READING = (ReadOptions, ComparisonOptions)


class XiLikelihood(Component, Likelihood):
    """A whitened Gaussian likelihood of ξ0, ξ2 and ξ4, for `cobaya_bisq.BasisTheory`.

    It hands its whitened data to the theory, which may have to marginalise one set of weights over
    several likelihoods, and gets its log-likelihood back.
    """

    _options = (SourceOptions, *_READING)
    _bookkeeping = "# filled in for you, to tie a chain to its data\nchecksums:\ntype: BAO\n"
    _at_resume_prefer_new = [*Likelihood._at_resume_prefer_new, "data", "covariance"]  # noqa: RUF012

    checksums: list[str] | None

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Read the files. This runs before `--force` deletes a chain."""
        given = cls._typed(defaults, input_options or {})
        if given["data"] is None:
            return defaults
        for name in input_options.keys() & {"data", "covariance"}:
            input_options[name] = absolute(given[name])
        if isinstance(given["reduce"], dict) and "mocks" in given["reduce"]:
            input_options["reduce"] = given["reduce"] | {"mocks": absolute(_mocks(given))}
        given |= input_options
        checksums = verified(_files(given), given["checksums"])
        _read_once(given, checksums)
        return defaults | {"checksums": checksums}

    def initialize(self) -> None:
        with logged(self.log):
            given = self._sources()
            files = _files(given)
            checksums = verified(files, self.checksums)
            self.observation = _read_once(given, checksums)
        self._request = {
            "observation": self.observation,
            "files": files,
            "settings": _fingerprint(given, checksums),
        }
        self._result = prefixed(next(iter(self.observation.measurements)), LOG_LIKELIHOOD)

    def get_requirements(self) -> dict[str, Any]:
        return {self._result: self._request}

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        self._log_likelihood = getattr(provider, f"get_{self._result}")

    def logp(self, **_: Any) -> float:
        return self._log_likelihood()

    def _sources(self) -> dict[str, Any]:
        given = dict(vars(self))
        if (given["data"] is None) == (given["dataset"] is None):
            raise BisqError("Give either `data` and `covariance`, or a `dataset`.")
        return given


def _mocks(given: Mapping[str, Any]) -> Any:
    return given["reduce"].get("mocks") if isinstance(given["reduce"], dict) else None


def _files(given: Mapping[str, Any]) -> list[Path]:
    return input_files(given["data"], given["covariance"]) + input_files(_mocks(given))


def _fingerprint(given: Mapping[str, Any], checksums: list[str]) -> str:
    options = [
        kind.parse({name: given[name] for name in kind.model_fields}).model_dump(
            exclude_defaults=True
        )
        for kind in _READING
    ]
    return hashlib.sha256(repr([checksums, options]).encode()).hexdigest()


def _read(given: Mapping[str, Any]) -> Observation:
    options = ComparisonOptions.pick(given)
    reading = {name: given[name] for name in ReadOptions.model_fields}
    measurement = Measurement.read(given["data"], given["covariance"], **reading)
    measurements, covariance = {options.prefix or "": measurement}, measurement.covariance
    return Observation(measurements, covariance, options.broadband, options.n_mocks, options.reduce)


_just_read: dict[str, Observation] = {}


def _read_once(given: Mapping[str, Any], checksums: list[str]) -> Observation:
    """The early check and `initialize` share one read, since a long covariance takes seconds."""
    key = _fingerprint(given, checksums)
    if key in _just_read:
        return _just_read.pop(key)
    observation = _read(given)
    _just_read[key] = observation
    return observation
