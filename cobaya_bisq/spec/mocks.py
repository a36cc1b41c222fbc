"""A user's own mocks, read in the bins of each of a fit's data sets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Measurement, ReadOptions, absolute, input_files
from cobaya_bisq.measurement.points import ANGULAR
from cobaya_bisq.measurement.reading import read_mocks_at
from cobaya_bisq.measurement.sets import require_same_mocks
from cobaya_bisq.measurement.sources import is_paths
from cobaya_bisq.mocks.ensemble import Realisation
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.spec.sources import Source, entry_of
from cobaya_bisq.spec.spec import Spec

_Named = tuple[Array, list[str | int]]  # a row for each mock, and its file or index


def mocks_of(spec: Spec, given: Any, options: Mapping[str, Any] | None = None) -> list[Realisation]:
    """`given` may be a mapping by sample, by observable, or by both in turn. One array of the size
    of all data holds them side by side."""
    sources, samples = spec.sources, [*spec.source_of]
    if not sources:
        raise BisqError("This input fits no multipoles, so it has no mocks.")
    sizes = [len(source.measurement.values) for source in sources.values()]
    if len(samples) > 1 and not _is_keyed(given, samples):
        if is_paths(given) or isinstance(given, Mapping) or np.shape(given)[1:] != (sum(sizes),):
            raise BisqError(
                f"Give the mocks of each sample, as {{{samples[0]}: ..., {samples[1]}: ...}}, or "
                f"one array with the {sum(sizes)} fitted values of a mock in each row."
            )
        ends = np.cumsum([len(s.measurement.only([p]).values) for p, s in spec.source_of.items()])
        given = dict(zip(samples, np.split(np.asarray(given), ends[:-1], axis=1), strict=True))
    given = given if _is_keyed(given, samples) else dict.fromkeys(samples, given)
    for prefix in [prefix for prefix in samples if prefix not in given]:
        raise BisqError(f"The sample {prefix} has no mocks.")
    parts = {name: _of_source(source, given, options or {}) for name, source in sources.items()}
    names = [names for of_source in parts.values() for _, names in of_source]
    require_same_mocks(names)
    values = {name: np.hstack([rows for rows, _ in each]) for name, each in parts.items()}
    return [
        Realisation({name: rows[index] for name, rows in values.items()}, {}, name=label)
        for index, label in enumerate(names[0])
    ]


def _is_keyed(given: Any, names: Sequence[str]) -> bool:
    return isinstance(given, Mapping) and bool(given) and given.keys() <= {*names}


def _of_source(
    source: Source, given: Mapping[str, Any], options: Mapping[str, Any]
) -> list[_Named]:
    """Those of each of its samples or statistics, in the order of its values."""
    parts = []
    for prefix in source.measurement.samples:
        like, mocks = source.measurement.only([prefix]), given[prefix]
        if not _is_keyed(mocks, [*OBSERVABLES]):
            parts.append(_read(source, mocks, like, options))
            continue
        for key, rows in like.points.statistics.items():
            if key.observable not in mocks:
                raise BisqError(f"`mocks` has no entry for {key.observable}.")
            parts.append(_read(source, mocks[key.observable], like.take(rows), options))
    return parts


def _read(source: Source, mocks: Any, like: Measurement, given: Mapping[str, Any]) -> _Named:
    """Those of a part of a source's measurement. They are read as a covariance's mocks are."""
    try:
        if isinstance(mocks, list | tuple) and mocks and isinstance(mocks[0], Measurement):
            return _of_measurements(mocks, source, like)
        sample = source.uncut[np.isin(source.uncut.sample, ["", *like.samples])]
        uncut = sample, sample[np.isin(sample.observable, like.observables)]
        options, fine = _options(source, mocks, like, given), like.unmerged or like.points
        return read_mocks_at(fine, like.points, mocks, options, uncut)
    except BisqError as error:
        message = re.sub(r"`covariance_(?!kind)(\w+)", r"`mocks_options`, under `\1", str(error))
        raise BisqError(f"The mocks: {message.replace('`covariance`', '`mocks`')}") from None


def _of_measurements(mocks: Sequence[Measurement], source: Source, like: Measurement) -> _Named:
    cut = [mock.of_sample(*like.samples).cut(**source.cuts) for mock in mocks]
    for index in [index for index, mock in enumerate(cut) if mock.points != like.points]:
        raise BisqError(f"number {index} has other bins than {like.points.summary()}.")
    return np.array([mock.values for mock in cut]), [*range(len(cut))]


def _options(
    source: Source, mocks: Any, like: Measurement, given: Mapping[str, Any]
) -> ReadOptions:
    """The data's own serve for the unit, and for the layout if the data are one of the mocks."""
    options = source.reading.conventions
    options |= {"observables": like.observables} if ANGULAR in like.observables else {}
    options["shot_noise"] = entry_of(options.get("shot_noise"), like.samples[0])
    if {*source.data_files} & {*input_files(absolute(mocks))}:
        inherited = source.reading.with_data_names_for_covariance()
        options |= inherited.typed(include={f"covariance_{n}" for n in ("key", "columns", "ells")})
    for name, value in given.items():
        options[
            name if f"covariance_{name}" not in ReadOptions.model_fields else f"covariance_{name}"
        ] = value
    return ReadOptions.parse(options | {"covariance_kind": "mocks"})
