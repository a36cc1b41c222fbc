"""Mocks, from one file each (or one for each multipole) to a stack, and on to a covariance."""

import re
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import SAME
from cobaya_bisq.measurement.parts import Indices, Matrix, Points, Vector
from cobaya_bisq.measurement.plausibility import require_sound_mocks


def stack(vectors: list[Vector]) -> Vector:
    groups: dict[frozenset[int], list[Vector]] = {}
    for vector in vectors:
        groups.setdefault(frozenset(vector.points.ells), []).append(vector)
    first, *others = groups.values()
    for group in others:
        if set(group[0].points.ells) & set(first[0].points.ells):
            raise _unlike(group[0], first[0])
        if _numbering(group) != _numbering(first):
            raise BisqError(
                f"The {len(first)} files like {first[0].name} and the {len(group)} like "
                f"{group[0].name} do not pair up by their numbers. Give each mock every multipole."
            )
    stacks = [_stack_alike(group) for group in groups.values()]
    name = vectors[0].name + (f" and {len(vectors) - 1} more" if len(vectors) > 1 else "")
    return Vector(
        name,
        vectors[0].layout,
        Points.join([part.points for part in stacks]),
        np.hstack([part.values for part in stacks]),
        places=stacks[0].places,
        window=vectors[0].window,
    )


def _numbering(group: list[Vector]) -> list[list[int]]:
    """What tells each file of a group from the others."""
    found = [[int(number) for number in re.findall(r"\d+", vector.name)] for vector in group]
    constant = [len(set(column)) == 1 for column in zip(*found, strict=False)]
    return [[n for n, same in zip(row, constant, strict=False) if not same] for row in found]


def _stack_alike(group: list[Vector]) -> Vector:
    model = group[0]
    order = np.lexsort((model.points.s, model.points.ell))
    points = model.points[order]
    steps = np.abs(np.diff(points.s))
    tolerance = SAME * np.minimum(np.r_[steps, points.s[-1]], np.r_[points.s[0], steps])
    rows, names = [], []
    for vector in group:
        order = np.lexsort((vector.points.s, vector.points.ell))
        own = vector.points[order]
        if not np.array_equal(own.ell, points.ell) or np.any(np.abs(own.s - points.s) > tolerance):
            raise _unlike(vector, model)
        rows.append(np.atleast_2d(vector.values)[:, order])
        is_set = vector.values.ndim > 1
        names += [
            f"{vector.name}, mock {i}" if is_set else vector.name for i in range(len(rows[-1]))
        ]
    return replace(model, points=points, values=np.vstack(rows), places=names)


def _unlike(vector: Vector, model: Vector) -> BisqError:
    return BisqError(
        f"{vector.name} holds {vector.points.summary()}, but {model.name} holds "
        f"{model.points.summary()}. Is one cut off? All mocks need the same bins and multipoles."
    )


def kept_mocks(matrix: Matrix, rows: Indices, points: Points, h: float) -> Array:
    """The columns `rows` of a set of mocks, whose coordinates are `points`."""
    mocks, name = matrix.values[:, rows], matrix.mock_name
    for mock, column in np.argwhere(~np.isfinite(mocks))[:1]:
        raise BisqError(
            f"{name(mock)}: {points.describe(column)} is {mocks[mock, column]}, not a finite "
            "number. Leave out that mock, or that bin with `s_range` or `ells`."
        )
    seen: dict[bytes, int] = {}
    for mock, values in enumerate(mocks):
        if (twin := seen.setdefault(values.tobytes(), mock)) != mock:
            raise BisqError(f"{name(mock)} repeats {name(twin)}. Count each mock once.")
    require_sound_mocks(mocks, matrix, points, h)
    return mocks


def sample_covariance(mocks: Array, name: str) -> Array:
    count, size = mocks.shape
    if count <= size:
        raise BisqError(
            f"{name}: {count} mocks are too few for {size} values, whose covariance is then not "
            "positive definite. Use many more mocks than values, or cut with `s_range` and `ells`."
        )
    return np.atleast_2d(np.cov(mocks, rowvar=False))
