"""Several files as one vector: the multipoles of a measurement, or a set of mocks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import names
from cobaya_bisq.measurement.angles import angular_vector
from cobaya_bisq.measurement.bins import SAME, require_distinct
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.points import usual_ells
from cobaya_bisq.measurement.sources import open_all
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import read_vector
from cobaya_bisq.options import entry


def read_vectors(items: Sequence[Any], side: VectorOptions) -> list[Content]:
    """That of each file or array. A stack of tables is one set, and a window alone is none."""
    vectors = []
    for item in open_all(items, side.option):
        if isinstance(item, Table) and item.is_a_stack:
            tables = [Table(f"{item.name}, mock {i}", rows) for i, rows in enumerate(item.numbers)]
            vectors.append(replace(read_set(tables, side), name=item.name))
        elif side.read.is_angular and isinstance(item, Table):
            vectors.append(angular_vector(item, side))
        elif vector := read_vector(item, side):
            vectors.append(vector)
    if not vectors:
        raise BisqError(f"`{side.option}` holds a window, and no multipoles. List those too.")
    return vectors


def with_ells(vectors: list[Content], side: VectorOptions, by_name: bool = True) -> list[Content]:
    """Blocks that no column names take the multipoles of the option, or 0, 2, 4, in turn."""
    vectors, option = list(vectors), f"{side.option}_ells"
    for observable in names.OBSERVABLES:
        blocks = [v.points[v.points.observable == observable].ells for v in vectors]
        held = [index for index, block in enumerate(blocks) if block]
        known = sum(blocks, ())
        stated = known and entry(side.ells, option, observable)
        if not known or (min(known) >= 0 and set(stated or known) == set(known)):
            continue
        ells, files = stated or usual_ells(len(known)), [vectors[index].name for index in held]
        clash = any(0 <= k != e for k, e in zip(known, ells, strict=False))
        if len(ells) != len(known) or clash or (len(known) > 3 and not stated):
            raise BisqError(
                f"{', '.join(files[:4])}: there are {len(known)} multipoles, which need not be "
                f"{list(ells[:8])}. List one for each in `{option}`."
            )
        numbers = _numbering([vectors[index] for index in held])
        if len(files) < 2 or not set(numbers) <= {(0,), (2,), (4,)} or side.read.trusts_words:
            numbers = [()] * len(files)
        for index, number in zip(held, numbers, strict=True):
            vector, count = vectors[index], len(blocks[index])
            given, ells = ells[:count], ells[count:]
            if blocks[index][0] < 0:
                texts = (vector.comments, Path(vector.name).name * by_name)
                said = [] if stated else [*map(names.ells_mentioned, texts), number]
                given = _uncontradicted(given, said, vector.name, side)
                ell, rows = vector.points.ell.copy(), vector.points.observable == observable
                ell[rows] = np.take(given, -1 - ell[rows])
                vectors[index] = replace(vector, points=replace(vector.points, ell=ell))
    return vectors


def _uncontradicted(
    ells: tuple[int, ...], said: list[tuple[int, ...]], name: str, side: VectorOptions
) -> tuple[int, ...]:
    others = next((claim for claim in said if len(claim) == len(ells) and claim != ells), None)
    if others and not side.read.trusts_words:
        raise BisqError(
            f"{name}: its name or comments speak of the multipoles {list(others)}, but it would be "
            f"read as {list(ells)}, since no column names one. List the multipoles, in the order "
            f"of the files, in `{side.option}_ells`."
        )
    return others or ells


def require_same_mocks(sets: Sequence[Sequence[str | int]]) -> None:
    """Each set has the names of its mocks. Those that are files must pair up by their numbers."""
    if len({*map(len, sets)}) > 1:
        counts = " and ".join(str(len(mocks)) for mocks in sets)
        raise BisqError(f"There are sets of {counts} mocks. Give the same mocks in each.")
    files = [mocks for mocks in sets if isinstance(mocks[0], str)]
    for others in files[1:]:
        numbers = zip(_numbers_in(files[0]), _numbers_in(others), strict=True)
        for mock in [n for n, (a, b) in enumerate(numbers) if {*a} != {*b} and a and b][:1]:
            raise BisqError(
                f"{files[0][mock]} and {others[mock]} would count as one mock, but their numbers "
                "differ. Give the same mocks in each set."
            )


def _numbering(vectors: Sequence[Content]) -> list[tuple[int, ...]]:
    return _numbers_in([vector.name for vector in vectors])


def _numbers_in(files: Sequence[str | int]) -> list[tuple[int, ...]]:
    """The numbers in each file's name that are not the same in all."""
    numbers = [[*map(int, re.findall(r"\d+", str(name)))] for name in files]
    varies = [len(set(column)) > 1 for column in zip(*numbers, strict=False)]
    return [tuple(compress(row, varies)) for row in numbers]


def read_set(items: Sequence[Any], side: VectorOptions) -> Content:
    """Mocks, with a row of values for each. Files of other multipoles are paired in order."""
    vectors = read_vectors(items, side)
    # In xi2.txt, among xi1.txt and xi3.txt, the number counts mocks.
    by_name = all(names.ells_mentioned(Path(vector.name).name) for vector in vectors)
    is_split = vectors[0].points.ells == (-1,) and isinstance(side.ells, tuple)
    groups: dict[frozenset[Any], list[Content]] = {}
    for mock in _mock_by_mock(vectors, len(side.ells) if is_split else 1):
        for vector in with_ells(mock, side, by_name):
            require_distinct(vector.points, vector.place)
            groups.setdefault(frozenset(vector.points.multipoles), []).append(vector)
    (keys, lead), *others = groups.items()
    for other_keys, group in others:
        if keys & other_keys:
            _stacked([lead[0], group[0]])  # which refuses mocks of different multipoles
        if _numbering(group) != _numbering(lead):
            raise BisqError(
                f"The {len(lead)} files like {lead[0].name} and the {len(group)} like "
                f"{group[0].name} do not pair up by their numbers. Give each mock every multipole."
            )
    name = vectors[0].name + f" and {len(vectors) - 1} more" * (len(vectors) > 1)
    return replace(Content.join([*map(_stacked, groups.values())]), name=name)


def _mock_by_mock(vectors: list[Content], count: int) -> list[list[Content]]:
    """The `count` files of each mock, from all files of one multipole and then the next's."""
    mocks, rest = divmod(len(vectors), count)
    if rest or (count > 1 and any(len(numbers) > 1 for numbers in _numbering(vectors[:mocks]))):
        raise BisqError(
            f"The {len(vectors)} files like {vectors[0].name} do not pair up as mocks. Give a "
            "pattern for each multipole, in a list."
        )
    return [vectors[mock::mocks] for mock in range(mocks)]


def _stacked(group: list[Content]) -> Content:
    """Mocks of the same points as one set."""
    orders = [[v.points.multipoles[key] for key in sorted(v.points.multipoles)] for v in group]
    points, rows, places = group[0].points[np.concatenate(orders[0])], [], list[str]()
    steps = np.abs(np.diff(points.centre))
    slack = SAME * np.minimum(np.r_[steps, points.centre[-1]], np.r_[points.centre[0], steps])
    # The mean k of a bin's modes varies with the weights of a mock.
    slack *= np.where(points.observable == "pk", 5, 1)
    for vector, order in zip(group, map(np.concatenate, orders), strict=True):
        ell, centre = vector.points.ell[order], vector.points.centre[order]
        if not np.array_equal(ell, points.ell) or np.any(np.abs(centre - points.centre) > slack):
            raise BisqError(
                f"{vector.name} holds {vector.points.summary()}, but {group[0].name} holds "
                f"{points.summary()}. Is one cut off? All mocks need the same bins and multipoles."
            )
        rows.append(np.atleast_2d(vector.values)[:, order])
        is_set = vector.values.ndim > 1
        places += map(vector.mock_name, range(len(rows[-1]))) if is_set else [vector.name]
    return Content(group[0].name, group[0].layout, np.vstack(rows), points, "mocks", places)
