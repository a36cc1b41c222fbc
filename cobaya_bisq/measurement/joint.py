"""Several samples under one covariance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.checks import valid_covariance
from cobaya_bisq.measurement.containers import format_of
from cobaya_bisq.measurement.matrices import read_matrix
from cobaya_bisq.measurement.mock_sets import sample_covariance
from cobaya_bisq.measurement.model import Measurement
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import Indices, Matrix, Vector
from cobaya_bisq.measurement.reading import assemble
from cobaya_bisq.measurement.vectors import read_data


def read_joint(
    data: Mapping[str, Any], covariance: Any, **given: Any
) -> tuple[dict[str, Measurement], Array]:
    """Each sample with its own diagonal block, and the whole covariance, cut like the samples.

    The covariance is ordered by sample, in the order of `data`, and then as usual. It may also be
    an lsstypes file that labels its observables with the samples' names, or a mapping from those
    names to sets of mocks, paired in order. The options apply to every sample.
    """
    options = ReadOptions.parse(given)
    if not isinstance(data, Mapping) or not data or covariance is None:
        raise BisqError("A joint read needs `data` as {name: path, ...}, and one `covariance`.")
    vectors = {
        name: read_data(source, _keyed(options, "data_key", name, source))
        for name, source in data.items()
    }
    if isinstance(covariance, Mapping) and covariance.keys() == data.keys():
        return _from_paired_mocks(vectors, covariance, options)

    samples, taken = {}, []
    if format_of(covariance) == "hdf5":
        for name, vector in vectors.items():
            matrix = read_matrix(covariance, _keyed(options, "covariance_key", name, covariance))
            samples[name], rows = assemble(vector, matrix, options)
            taken.append(rows)
    else:
        matrix = read_matrix(covariance, options)
        for (name, vector), block in zip(vectors.items(), _blocks(matrix, vectors), strict=True):
            part = replace(matrix.part(block), name=f"{matrix.name} (the block of {name})")
            samples[name], rows = assemble(vector, part, options)
            taken.append(block[rows])
    rows = np.concatenate(taken)
    if len(set(rows.tolist())) < len(rows):
        raise BisqError(
            f"{matrix.name} holds one sample. Give the covariance of {', '.join(data)}."
        )
    whole = matrix.part(rows).values
    if matrix.kind == "mocks":
        whole = sample_covariance(whole, matrix.name)
    return samples, _checked(whole, matrix.name, samples, options)


def _keyed(options: ReadOptions, option: str, name: str, source: Any) -> ReadOptions:
    """In an lsstypes file of several observables, a sample's name chooses its own."""
    if getattr(options, option) or format_of(source) != "hdf5":
        return options
    return options.model_copy(update={option: name})


def _blocks(matrix: Matrix, vectors: dict[str, Vector]) -> list[Indices]:
    sizes = [len(vector.points) for vector in vectors.values()]
    if sum(sizes) == matrix.size:
        return np.split(np.arange(matrix.size), np.cumsum(sizes)[:-1])
    if len(set(sizes)) == 1 and matrix.size % len(sizes) == 0:
        blocks = np.split(np.arange(matrix.size), len(sizes))
        points = matrix.points
        if points is None or len({points[block].summary() for block in blocks}) == 1:
            return blocks
    held = ", ".join(f"{name} {size}" for name, size in zip(vectors, sizes, strict=True))
    raise BisqError(
        f"{matrix.name} has the wrong size: it covers {matrix.size} values, but the samples hold "
        f"{sum(sizes)} ({held}). Give the covariance of all of them, one sample after another."
    )


def _from_paired_mocks(
    vectors: dict[str, Vector], sources: Mapping[str, Any], options: ReadOptions
) -> tuple[dict[str, Measurement], Array]:
    options = options.model_copy(update={"covariance_kind": "mocks"})
    samples = {
        name: assemble(vector, read_matrix(sources[name], options), options)[0]
        for name, vector in vectors.items()
    }
    mocks = [sample.mocks for sample in samples.values() if sample.mocks is not None]
    if len({len(stack) for stack in mocks}) > 1:
        counts = ", ".join(f"{name} {sample.n_mocks}" for name, sample in samples.items())
        raise BisqError(
            f"`covariance`: the numbers of mocks differ ({counts}). Give the same ones."
        )
    whole = sample_covariance(np.hstack(mocks), "`covariance`")
    return samples, _checked(whole, "`covariance`", samples, options)


def _checked(
    whole: Array, name: str, samples: dict[str, Measurement], options: ReadOptions
) -> Array:
    labels = [
        f"{sample.describe(row)} of {label}"
        for label, sample in samples.items()
        for row in range(len(sample.values))
    ]
    return options.covariance_scale * valid_covariance(whole, name, labels.__getitem__)
