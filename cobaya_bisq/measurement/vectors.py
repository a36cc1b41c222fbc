"""From a source of values to one Vector: the data's files side by side, or mocks in a stack."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs, require_distinct, with_edges
from cobaya_bisq.measurement.bundles import by_multipole, read_bundle
from cobaya_bisq.measurement.checks import MAX_POINTS, require_within_limit
from cobaya_bisq.measurement.containers import Bare, Bundle, Hdf5, numbers, open_source
from cobaya_bisq.measurement.data_tables import read_table
from cobaya_bisq.measurement.lsstypes import read_lsstypes
from cobaya_bisq.measurement.mock_sets import stack
from cobaya_bisq.measurement.names import ells_mentioned
from cobaya_bisq.measurement.options import ReadOptions, Side
from cobaya_bisq.measurement.parts import Points, RawWindow, Vector, usual_ells
from cobaya_bisq.measurement.sources import files_of
from cobaya_bisq.measurement.table import Table

_MOST_COLUMNS = 12


def read_data(source: Any, options: ReadOptions) -> Vector:
    """One measurement, with a multipole and edges for each point."""
    if source is None:
        raise BisqError("`data` is missing. Give the path of the measured multipoles.")
    side, row = options.data_side, options.data_row
    parts = [_read_part(item, side, options.s_edges) for item in _items(source)]
    vectors = [part for part in parts if isinstance(part, Vector)]
    windows = [part for part in parts if isinstance(part, RawWindow)]
    windows += [vector.window for vector in vectors if vector.window and row is None]
    if not vectors or len(windows) > 1:
        raise BisqError(
            f"`data` gives {len(vectors)} measurements and {len(windows)} windows. List the "
            "multipoles, and one window at most."
        )
    if row is not None and len(vectors) > 1:
        data = _stacked(vectors, side)
    else:
        data = _side_by_side(_labelled(vectors, side))
    require_within_limit(len(data.points), data.name)
    data = _one_of(data, row)
    require_distinct(data.points, data.place)
    return replace(with_edges(data, options.s_edges), window=windows[0] if windows else data.window)


def read_set(items: Sequence[Any], side: Side) -> Vector:
    """Mocks, with one row of values for each."""
    parts = [_read_part(item, side, None) for item in items]
    vectors = [part for part in parts if isinstance(part, Vector)]
    if len(vectors) < len(parts):
        raise BisqError(f"`{side.option}` lists a window among the mocks. Leave it out.")
    return _stacked(vectors, side)


def are_tables(array: Array) -> bool:
    """Whether `array` is a stack of tables that begin with the same separations."""
    if array.ndim != 3 or len(array) < 2:
        return False
    first = array[:, :, 0] if array.shape[1] > array.shape[2] else array[:, 0]
    return bool(np.all(first == first[0]))


def _items(source: Any) -> list[Any]:
    if files := files_of(source):
        return files
    if not isinstance(source, list | tuple) or not source:
        return [source]
    arrays = [numbers(item, "`data`") for item in source]
    if all(array.ndim == 2 for array in arrays):
        return arrays
    is_pair = len(arrays) == 2 and arrays[0].ndim == 1 and arrays[0].shape != arrays[1].shape
    if is_pair:
        return [{"s": arrays[0], "xi": arrays[1]}]
    are_columns = len(arrays) <= _MOST_COLUMNS and np.all(np.diff(arrays[0].ravel()) > 0)
    return [numbers(source, "`data`").T if are_columns else source]


def _read_part(item: Any, side: Side, edges: tuple[float, ...] | None) -> Vector | RawWindow:
    container = open_source(item, side.option, MAX_POINTS)
    if isinstance(container, Hdf5):
        return read_lsstypes(container.path, side.key, side.option)
    if isinstance(container, Bundle):
        return read_bundle(container, side)
    if isinstance(container, Table) and 1 not in container.numbers.shape:
        return read_table(container, side)
    name = container.name
    values = container.values if isinstance(container, Bare) else container.columns(container.body)
    values = values.squeeze()
    if are_tables(values):
        tables = [Table(f"{name}, mock {index}", table) for index, table in enumerate(values)]
        return replace(read_set(tables, side), name=name)
    if values.ndim == 2 and (edges is None or len(values) == len(edges) - 1 or side.columns):
        require_within_limit(max(values.shape), name)
        return read_table(Table(name, values), side)
    if edges is None:
        raise BisqError(
            f"{name} holds numbers in the shape {values.shape}, which is no table of separations "
            "and multipoles. Is it cut off? If it holds only values, give `s_edges`."
        )
    bins = pairs(np.array(edges))
    blocks = by_multipole(values, len(bins), name)
    points = replace(Points.grid(range(blocks.shape[-2]), bins.mean(axis=1), bins), named=False)
    return Vector(name, "values alone", points, blocks.reshape(*blocks.shape[:-2], -1))


def _labelled(vectors: list[Vector], side: Side, by_name: bool = True) -> list[Vector]:
    """Give each block its multipole: by column, by option, by the file's words, or 0, 2, 4."""
    known: list[int | None] = []
    for vector in vectors:
        if vector.points.named:
            known += vector.points.ells
        else:
            said = () if side.ells else _said(vector, side, by_name, several=len(vectors) > 1)
            known += said or [None] * len(vector.points.ells)
    stated = tuple(ell for ell in known if ell is not None)
    ells = side.ells or (usual_ells(len(known)) if None in known else stated)
    if all(vector.points.named for vector in vectors) and set(ells) == set(known):
        return vectors
    agree = len(ells) == len(known) and all(
        k in (None, e) for k, e in zip(known, ells, strict=True)
    )
    if not agree or (None in known and len(known) > 3 and not side.ells):
        found = ", ".join("unnamed" if ell is None else f"ξ{ell}" for ell in known[:8])
        raise BisqError(
            f"{', '.join(vector.name for vector in vectors[:4])}: the multipoles are {found}, "
            f"which need not be {list(ells[:8])}. List one for each in `{side.option}_ells`."
        )
    labels = iter(ells)
    result = []
    for vector in vectors:
        own: list[Any] = [next(labels) for _ in vector.points.ells]
        named = vector.points if vector.points.named else vector.points.labelled(own)
        result.append(replace(vector, points=named))
    return result


def _said(vector: Vector, side: Side, by_name: bool, several: bool) -> tuple[int, ...]:
    count = len(vector.points.ells)
    stem = Path(vector.name).stem if by_name else ""
    stem = re.sub(r"(?i)xi_(?=\d)", "xi", stem) if several else stem
    said = {ells for text in (vector.comments, stem) if len(ells := ells_mentioned(text)) == count}
    if len(said) > 1 or (count > 1 and said - {usual_ells(count)}):
        raise BisqError(
            f"{vector.name}: its name and comments speak of the multipoles "
            f"{' and '.join(str(list(ells)) for ells in sorted(said))}, and no column says which "
            f"is which. List them in order in `{side.option}_ells`."
        )
    return said.pop() if said else ()


def _side_by_side(vectors: list[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    ells = [ell for vector in vectors for ell in vector.points.ells]
    if len(set(ells)) < len(ells) or any(vector.values.ndim > 1 for vector in vectors):
        raise BisqError(
            f"{vectors[0].name} and the other files of `data` repeat a multipole. List one file "
            "for each, or choose one of a set of mocks with `data_row`."
        )
    errors = [np.full(len(v.points), np.nan) if v.errors is None else v.errors for v in vectors]
    kinds = {vector.error_kind for vector in vectors if vector.errors is not None}
    return Vector(
        " and ".join(vector.name for vector in vectors),
        "; ".join(dict.fromkeys(vector.layout for vector in vectors)),
        Points.join([vector.points for vector in vectors]),
        np.concatenate([vector.values for vector in vectors]),
        np.concatenate(errors) if kinds else None,
        min(kinds, default="named"),
        [vector.place(row) for vector in vectors for row in range(len(vector.points))],
    )


def _stacked(vectors: list[Vector], side: Side) -> Vector:
    # In xi2.txt, among xi1.txt and xi3.txt, the number counts mocks.
    by_name = all(ells_mentioned(Path(vector.name).stem) for vector in vectors)
    labelled = [_labelled([vector], side, by_name)[0] for vector in vectors]
    for vector in labelled:
        require_distinct(vector.points, vector.place)
    return stack(labelled)


def _one_of(data: Vector, row: int | None) -> Vector:
    if data.values.ndim == 1:
        if row is not None:
            raise BisqError(f"{data.name} is one measurement, not a set. Remove `data_row`.")
        return data
    if row is None or row >= len(data.values):
        raise BisqError(
            f"{data.name} holds {len(data.values)} mocks. Choose one with `data_row`, from 0 to "
            f"{len(data.values) - 1}."
        )
    name = data.places[row] if data.places else f"{data.name}, mock {row}"
    return replace(data, name=name, values=data.values[row], places=(), errors=None)
