"""From the options of a likelihood of clustering to its files, and on to an Observation."""

import math
import zlib
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.datasets import DATASETS, dataset_files, known_bin
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, with_checksums
from cobaya_bisq.inference.holding import Bin, Holding, marks_of
from cobaya_bisq.inference.observation import ComparisonOptions, Observation
from cobaya_bisq.measurement import (
    Measurement,
    Points,
    ReadOptions,
    absolute,
    input_files,
    read,
    read_mocks,
)
from cobaya_bisq.measurement.options import CUTS, StoredReadOptions
from cobaya_bisq.measurement.reading import uncut_points
from cobaya_bisq.measurement.sources import BOX, is_box, is_paths, without_boxes
from cobaya_bisq.measurement.windows import with_boxes
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.options import entry, refuse_unknown
from cobaya_bisq.spec.kinds import Kind, SourceOptions
from cobaya_bisq.spec.typed import Block

MEASUREMENT = ".measurement.npz"
PATHS = ("data", "covariance", "window", "window_bins", "n_z")


class Source:
    """Data under one covariance: those of the `likelihood` of this name, or of its `sample`.

    Its files are read when they are first needed. Until then, `options` may be completed.
    """

    def __init__(
        self,
        likelihood: str,
        kind: Kind,
        options: Block,
        packages_path: Any,
        is_stored: bool,
        sample: str | None = None,
    ) -> None:
        # Stored paths are absolute, so that a chain opens from any folder.
        options |= {name: absolute(options[name], name) for name in PATHS if name in options}
        if options.get("rebin") and not is_stored:  # a chain that does not say used volumes
            options["rebin_weights"] = options.get("rebin_weights") or "modes"
        if isinstance(options.get("reduce"), dict) and "mocks" in options["reduce"]:
            options["reduce"] = options["reduce"] | {"mocks": absolute(options["reduce"]["mocks"])}
        self.likelihood, self.kind, self.options, self.sample = likelihood, kind, options, sample
        self.name = likelihood if sample is None else f"{likelihood} ({sample})"
        self.dataset = DATASETS.get(str(options.get("dataset")))
        self._packages_path = packages_path
        self._data, self._covariance = _data_and_covariance(options, packages_path)
        is_lenient = is_stored and kind.reading is ReadOptions
        self.reading: Any = (StoredReadOptions if is_lenient else kind.reading).pick(options)
        self.mocks = getattr(self.comparison.reduce, "mocks", None)
        window, bins = without_boxes(options.get("window")), options.get("window_bins")
        self._inputs = [self._data, self._covariance, self.mocks, window, options.get("n_z"), bins]
        self.files = dict(with_checksums(input_files(*self._inputs)))

    @property
    def comparison(self) -> ComparisonOptions:
        return ComparisonOptions.pick(self.options)

    @property
    def settings(self) -> str:
        """All that decides its likelihood, wherever its files lie."""
        given = {name: value for name, value in self.options.items() if value is not None}
        comparison = ComparisonOptions.pick(self.kind.defaults | given)
        paths = {"window", "window_bins"} if is_paths(given.get("window_bins")) else {"window"}
        paths |= {"n_z"}
        paths |= {"rebin_weights"} if given.get("rebin_weights") == "volume" else set()
        idle: Any = {"reduce": {"mocks"}, "independent": True}
        return repr([
            self.kind.name,
            self.sample,
            [*self._data] if isinstance(self._data, Mapping) else None,
            [*self.files.values()],
            self.reading.typed(exclude=paths, exclude_defaults=True),
            comparison.typed(exclude=idle, exclude_defaults=True),
        ])  # fmt: skip

    @cached_property
    def measurement(self) -> Measurement:
        prefix, measurement = self.sample or self.comparison.prefix, self._unnamed
        if (prefix or self.mocks is not None) and measurement.samples != [""]:
            raise BisqError("`data` of named samples take neither `prefix` nor `reduce: {mocks}`.")
        return measurement.of_sample(prefix) if prefix else measurement

    @property
    def unstated(self) -> Block:
        """The options that a chain of 0.2.0 was read with, and does not hold."""
        options, data = self.options, self._unnamed
        boxes = {"window": with_boxes(options.get("window"), data)} if data.lacks_window else {}
        is_by_volume = options.get("rebin") and not options.get("rebin_weights")
        return boxes | ({"rebin_weights": "volume"} if is_by_volume else {})

    @cached_property
    def observation(self) -> Observation:
        options, mocks = self.comparison, None
        if options.reduce and self.mocks is not None:
            reading = self.reading.conventions
            mocks = read_mocks(self.mocks, self._unnamed, **reading | options.reduce.mocks_options)
            mocks = mocks * math.sqrt(self.reading.covariance_scale)
        return Observation(
            self.measurement, options.broadband, options.n_mocks, options.reduce, mocks
        )

    @property
    def bin(self) -> Bin:
        """Its survey and range of redshifts, if it was made from public files that we know."""
        return known_bin([*self.files.values(), *self.measurement.origins])

    def holding(self, tracer: Tracer, priors: Priors) -> Holding:
        """What it holds of a tracer. Samples of one kind with one r_d are parts of the sky."""
        r_d = set() if tracer.has_cosmology else priors.sampled_dependencies(tracer.name("r_d"))
        measurement, options = self.measurement.only([tracer.prefix]), tracer.options
        kind, origin = (options.reconstruction, *measurement.observables), None
        if self.files and is_paths(self._data) and len(self.measurement.samples) == 1:
            files = [self.files[path] for path in self.data_files]
            place = [self.options.get(f"data_{name}") for name in ("key", "row", "columns")]
            origin = zlib.crc32(repr([files, place, measurement.observables]).encode())
        return Holding(
            tracer.prefix or "the sample",
            options.z_eff,
            marks_of(measurement.values),
            origin,
            self.bin,
            bool(entry(self.comparison.independent, "independent", tracer.prefix)),
            covariance=self,
            blinding=measurement.blinding,
            sky=(priors, frozenset(r_d) or tracer.geometry, kind),
        )

    def with_measurement(self, measurement: Measurement) -> Self:
        """Of another measurement in the same bins, such as a mock. It has no files."""
        old, new = self.observation, copy(self)
        new.files, new.measurement, new._inputs = {}, measurement, [measurement, None]
        new._unnamed = measurement.of_sample("") if self._unnamed.samples == [""] else measurement
        new.observation = Observation(
            measurement, old.broadband, old.n_mocks, old.reduce, old.compression_mocks
        )
        return new

    @property
    def cuts(self) -> Block:
        """Those of its options that `Measurement.cut` takes."""
        return {name: self.options[name] for name in _cuts() if self.options.get(name) is not None}

    def reread(self, changes: Block) -> Measurement:
        options = self.options | changes
        arguments = self.kind, options, self._packages_path, False, self.sample
        return Source(self.likelihood, *arguments).measurement

    @property
    def data_files(self) -> list[Path]:
        return input_files(self._data)

    @cached_property
    def uncut(self) -> Points:
        """All points of its data, in their own order and unit."""
        data = self._given()
        if isinstance(data, Measurement):
            return data.points
        is_ours = isinstance(self.reading, ReadOptions)
        return uncut_points(data, self.reading) if is_ours else self._unnamed.points

    @property
    def is_on_disk(self) -> bool:
        *inputs, bins = self._inputs
        are_plain = isinstance(bins, list) and all(type(edge) in (int, float) for edge in bins)
        return all(given is None or is_paths(given) for given in inputs + [bins] * (not are_plain))

    def saved_at(self, prefix: Prefix) -> Block:
        """Its options, with what was given from Python written to files."""
        read = {*self.kind.reading.model_fields, *SourceOptions.model_fields}
        options = {name: value for name, value in self.options.items() if name not in read}
        self._unnamed.save(path := f"{prefix}{MEASUREMENT}")
        if (mocks := self.observation.compression_mocks) is not None:
            np.save(prefix.file("mocks.npy"), mocks)
            saved = {"mocks": str(prefix.file("mocks.npy")), "mocks_options": {}}
            options["reduce"] = options["reduce"] | saved
        return options | {"data": path}

    def _given(self) -> Any:
        is_saved = isinstance(self._data, str) and self._data.endswith(MEASUREMENT)
        return Measurement.load(self._data) if is_saved else self._data

    @cached_property
    def _unnamed(self) -> Measurement:
        data, reading, observable = self._given(), self.reading, self.kind.observable
        if isinstance(data, Measurement):
            return self._cut(data)
        if observable:
            return observable.read(data, self._covariance, reading)
        wanted = {"observables": reading.observables or "all"}
        return read(data, self._covariance, reading.model_copy(update=wanted))

    def _cut(self, measurement: Measurement) -> Measurement:
        given = self.reading.typed(exclude_defaults=True)
        scale, wanted = given.pop("covariance_scale", 1.0), given.pop("observables", "all")
        wanted = [self.kind.observable.name] if self.kind.observable else wanted
        lacks_window = measurement.lacks_window and not is_box(given.get("window"))
        for name, implied in {"window": BOX, "rebin_weights": "modes"}.items():
            if str(given.get(name)) == implied:
                del given[name]
        if (
            unused := [name for name in given if name not in _cuts()]
        ) or self._covariance is not None:
            raise BisqError(
                "`data` is a Measurement, which is already read and can only be cut. Give "
                f"{', '.join(unused) or 'covariance'} to Measurement.read instead."
            )
        if wanted != "all" and set(wanted) != set(measurement.observables):
            raise BisqError(
                f"`data` is a Measurement of {measurement.points.summary()}, but this fit is of "
                f"{' and '.join(wanted)}. Use the likelihood, or the `observables`, for those."
            )
        measurement = measurement.cut(**given) if given else measurement
        covariance = scale * measurement.covariance
        return replace(measurement, covariance=covariance, lacks_window=lacks_window)


def sources_of(name: str, kind: Kind, block: Block, packages_path: Any) -> list[Source]:
    """Those of a likelihood's block, which is rewritten so that each source has its own options."""
    is_stored = bool(block.get("checksums"))
    if not (samples := block.get("samples")):
        return [Source(name, kind, block, packages_path, is_stored)]
    common = {key: block.pop(key) for key in [*block] if key in kind.fields and key != "samples"}
    common = {key: value for key, value in common.items() if value is not None}
    common = kind.without_defaults(common) if is_stored else common
    for sample in samples.values():
        refuse_unknown(sample, {**kind.fields, **({} if kind.observable else {"dataset": None})})
    if "prefix" in common:
        raise BisqError("`prefix` has no effect beside `samples`, whose names are the prefixes.")

    for observable in () if kind.observable else OBSERVABLES.values():
        # Beside samples of several observables, these serve the samples that they can.
        cuts = {observable.range_option, "shot_noise", "z_bins"}
        for key in common.keys() & observable.own_options & cuts:
            if not (isinstance(common[key], Mapping) and str in map(type, common[key])):
                common[key] = {observable.name: common[key]}

    def apart() -> list[Source]:
        for key in common.keys() & {"data", "dataset"}:
            sharing = [prefix for prefix, sample in samples.items() if key not in sample]
            if len(sharing) > 1 and entry_of(common[key], sharing[0]) is common[key]:
                raise BisqError(
                    f"{' and '.join(sharing)} have the same `{key}`. Give each its own."
                )
        sources = []
        for prefix, sample in samples.items():
            options = {key: entry_of(value, prefix) for key, value in common.items()} | sample
            try:
                sources.append(Source(name, kind, options, packages_path, is_stored, prefix))
                if not is_stored:
                    _ = sources[-1].measurement
            except BisqError as error:
                raise BisqError(f"The sample {prefix}: {error}") from None
        return sources

    def together() -> list[Source]:
        options = dict(common)
        for key in dict.fromkeys(key for sample in samples.values() for key in sample):
            each = {p: s.get(key, entry_of(common.get(key), p)) for p, s in samples.items()}
            are_alike = all(np.array_equal(each[first], value) for value in each.values())
            options[key] = each[first] if are_alike and key not in PATHS else each
        try:
            source = Source(name, kind, options, packages_path, is_stored)
        except BisqError:
            if possible:  # and the files were never asked whether this reading is so too
                return []
            raise
        _ = source.measurement
        return [source]

    # One covariance beside `samples` may be that of each of them, or that of them all.
    are_named = all(sample.get("data") is not None for sample in samples.values())
    covariance, first = common.get("covariance"), next(iter(samples))
    is_one = covariance is not None and entry_of(covariance, first) is covariance
    may_be_joint = not any({"covariance", "dataset"} & s.keys() for s in samples.values())
    readings = [apart]
    if may_be_joint and "data" in common and not are_named:
        readings = [together]
    elif may_be_joint and is_one and len(samples) > 1:
        readings = [apart, together]
    possible, errors = list[list[Source]](), []
    for reading in readings:
        try:
            possible.append(reading())
        except BisqError as error:
            errors.append(str(error))
    if len(possible) != 1:
        raise BisqError(
            " As one covariance of all samples: ".join(errors)
            or "`covariance` could be that of each sample or that of them all. Give it in each "
            "sample, or else give `data` beside it as {sample: files}."
        )
    (sources,) = possible
    if sources[0].sample is None:
        del block["samples"]
        block |= sources[0].options
        sources[0].options = block
    else:
        block["samples"] = {source.sample: source.options for source in sources}
    return sources


def _cuts() -> list[str]:
    return [*CUTS, *(observable.range_option for observable in OBSERVABLES.values())]


def entry_of(value: Any, sample: str) -> Any:
    return value[sample] if isinstance(value, Mapping) and sample in value else value


def _data_and_covariance(options: Mapping[str, Any], packages_path: Any) -> tuple[Any, Any]:
    data, covariance, dataset = map(options.get, ("data", "covariance", "dataset"))
    if (data is None) == (dataset is None):
        raise BisqError("Give either `data` and `covariance`, or a `dataset`.")
    if dataset is None:
        return data, covariance
    if covariance is not None:
        raise BisqError("A `dataset` brings its own covariance. Leave `covariance` out.")
    if dataset == "demo":
        return str(SHIPPED / "demo" / "xi.txt"), str(SHIPPED / "demo" / "covariance.txt")
    if not packages_path:
        from cobaya.tools import resolve_packages_path

        packages_path = resolve_packages_path()
    return dataset_files(dataset, packages_path)
