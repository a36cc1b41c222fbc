"""Several files as one vector: the multipoles of a measurement, or a set of mocks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import names
from cobaya_bisq.measurement.bins import SAME, require_distinct
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.points import MAX_POINTS, Points, usual_ells
from cobaya_bisq.measurement.sources import opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import Vector, read_vector
from cobaya_bisq.options import entry


def read_vectors(items: Sequence[Any], side: VectorOptions) -> list[Vector]:
    """Those of each file or array. A stack of tables is one set, and a window alone is none."""
    found = []
    for content in (opened(item, side.option, MAX_POINTS) for item in items):
        if isinstance(content, Table) and content.is_a_stack:
            tables = [
                Table(f"{content.name}, mock {i}", own) for i, own in enumerate(content.numbers)
            ]
            found.append(replace(read_set(tables, side), name=content.name))
        elif vector := read_vector(content, side):
            found.append(vector)
    if not found:
        raise BisqError(f"`{side.option}` holds a window, and no multipoles. List those too.")
    return found


def with_ells(vectors: Sequence[Vector], side: VectorOptions, by_name: bool = True) -> list[Vector]:
    """Blocks that no column names take the multipoles of the option, or 0, 2, 4, in turn."""
    vectors, option = list(vectors), f"{side.option}_ells"
    for observable in names.OBSERVABLES:
        held = {
            i: own
            for i, v in enumerate(vectors)
            if (own := v.points[v.points.observable == observable].ells)
        }
        known = [ell for own in held.values() for ell in own]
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
        numbers = _numbering(files)
        if len(files) < 2 or not set(numbers) <= {(0,), (2,), (4,)} or side.read.trusts_words:
            numbers = [()] * len(files)
        for (index, own), number in zip(held.items(), numbers, strict=True):
            vector, given, ells = vectors[index], ells[: len(own)], ells[len(own) :]
            if own[0] < 0:
                texts = (vector.comments, Path(vector.name).name * by_name)
                said = [] if stated else [*map(names.ells_mentioned, texts), number]
                given = _uncontradicted(given, said, vector.name, side)
                ell, is_own = vector.points.ell.copy(), vector.points.observable == observable
                ell[is_own] = np.take(given, -1 - ell[is_own])
                vectors[index] = replace(vector, points=replace(vector.points, ell=ell))
    return vectors


def _uncontradicted(
    ells: tuple[int, ...], said: list[tuple[int, ...]], name: str, side: VectorOptions
) -> tuple[int, ...]:
    others = next((own for own in said if len(own) == len(ells) and own != ells), None)
    if others and not side.read.trusts_words:
        raise BisqError(
            f"{name}: its name or comments speak of the multipoles {list(others)}, but it would be "
            f"read as {list(ells)}, since no column names one. List the multipoles, in the order "
            f"of the files, in `{side.option}_ells`."
        )
    return others or ells


def _numbering(files: Sequence[str]) -> list[tuple[int, ...]]:
    found = [[int(number) for number in re.findall(r"\d+", name)] for name in files]
    varies = [len(set(column)) > 1 for column in zip(*found, strict=False)]
    return [tuple(n for n, own in zip(row, varies, strict=False) if own) for row in found]


def read_set(items: Sequence[Any], side: VectorOptions) -> Vector:
    """Mocks, with a row of values for each. Files of other multipoles are paired in order."""
    vectors = read_vectors(items, side)
    # In xi2.txt, among xi1.txt and xi3.txt, the number counts mocks.
    by_name = all(names.ells_mentioned(Path(vector.name).name) for vector in vectors)
    first, count = vectors[0].points, len(side.ells) if isinstance(side.ells, tuple) else 1
    if first.ells == (-1,) and count > 1:  # a file for each multipole of each mock
        labelled = [
            v for own in _mock_by_mock(vectors, count) for v in with_ells(own, side, by_name)
        ]
    else:
        labelled = [with_ells([vector], side, by_name)[0] for vector in vectors]
    groups: dict[frozenset[Any], list[Vector]] = {}
    for vector in labelled:
        require_distinct(vector.points, vector.place)
        groups.setdefault(frozenset(vector.points.multipoles), []).append(vector)
    (keys, lead), *others = groups.items()
    for other_keys, group in others:
        if keys & other_keys:
            _stacked([lead[0], group[0]])
        if _numbering([v.name for v in group]) != _numbering([v.name for v in lead]):
            raise BisqError(
                f"The {len(lead)} files like {lead[0].name} and the {len(group)} like "
                f"{group[0].name} do not pair up by their numbers. Give each mock every multipole."
            )
    name = vectors[0].name + f" and {len(vectors) - 1} more" * (len(vectors) > 1)
    return replace(Vector.join([_stacked(group) for group in groups.values()]), name=name)


def _mock_by_mock(vectors: list[Vector], count: int) -> list[list[Vector]]:
    """The list holds all files of one multipole and then those of the next."""
    mocks = len(vectors) // count
    if len(vectors) % count:
        raise BisqError(f"{len(vectors)} files like {vectors[0].name} do not pair up as mocks.")
    lists = [vectors[start : start + mocks] for start in range(0, len(vectors), mocks)]
    if len({len(numbers) for numbers in _numbering([v.name for v in lists[0]])} - {0, 1}):
        raise BisqError(
            f"The files like {vectors[0].name} do not pair up. Give a pattern for each multipole, "
            "in a list."
        )
    return [list(own) for own in zip(*lists, strict=True)]


def _stacked(group: list[Vector]) -> Vector:
    def ordered(points: Points) -> Indices:
        return np.concatenate([points.multipoles[key] for key in sorted(points.multipoles)])

    points = group[0].points[ordered(group[0].points)]
    steps = np.abs(np.diff(points.centre))
    slack = SAME * np.minimum(np.r_[steps, points.centre[-1]], np.r_[points.centre[0], steps])
    # The mean k of a bin's modes varies with the weights of a mock.
    slack *= np.where(points.observable == "pk", 5, 1)
    rows = []
    places: list[str] = []
    for vector in group:
        own = vector.points[order := ordered(vector.points)]
        if not np.array_equal(own.ell, points.ell) or np.any(
            np.abs(own.centre - points.centre) > slack
        ):
            raise BisqError(
                f"{vector.name} holds {vector.points.summary()}, but {group[0].name} holds "
                f"{points.summary()}. Is one cut off? All mocks need the same bins and multipoles."
            )
        rows.append(np.atleast_2d(vector.values)[:, order])
        places += vector.places if vector.values.ndim > 1 else [vector.name]
    return replace(
        Vector.of(group[0].name, group[0].layout, points, np.vstack(rows)), places=places
    )
