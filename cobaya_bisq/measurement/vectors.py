"""From tables and named arrays to points with values: one measurement, or a set of mocks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cobaya_bisq.arrays import Array, Flags, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import columns, names
from cobaya_bisq.measurement.bins import pairs, unnamed_ells
from cobaya_bisq.measurement.lsstypes import read_lsstypes
from cobaya_bisq.measurement.names import COORDINATES, Role, role_of
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.points import Points, require_within_limit
from cobaya_bisq.measurement.sources import Arrays
from cobaya_bisq.measurement.text import Table

# An axis no longer than this runs over multipoles, and not over bins or mocks.
MOST_MULTIPOLES = 4


@dataclass(frozen=True)
class Vector:
    """One measurement, or a set of mocks, whose `values` then hold one row for each."""

    name: str
    layout: str
    points: Points
    values: Array
    errors: Array  # NaN where there are none
    places: Sequence[str]  # the file and line of each point or, in a set, the file of each mock
    # "assumed" columns have no header; "jackknife" ones need only resemble another estimate.
    error_kind: Literal["assumed", "jackknife", "named"] = "named"
    comments: str = ""
    is_rough: bool = False  # whether edges are a guess from uneven centres

    @classmethod
    def of(cls, name: str, layout: str, points: Points, values: Array) -> "Vector":
        mocks = [f"{name}, mock {index}" for index in range(len(values))]
        places = [name] * len(points) if values.ndim == 1 else mocks
        return cls(name, layout, points, values, np.full(len(points), np.nan), places)

    @classmethod
    def join(cls, vectors: Sequence["Vector"]) -> "Vector":
        if len({vector.values.shape[:-1] for vector in vectors}) > 1:
            raise BisqError(f"{vectors[0].name}: the numbers of mocks differ. Give the same ones.")
        is_set = vectors[0].values.ndim > 1
        return cls(
            " and ".join(dict.fromkeys(vector.name for vector in vectors)),
            "; ".join(dict.fromkeys(vector.layout for vector in vectors)),
            Points.join([vector.points for vector in vectors]),
            np.concatenate([vector.values for vector in vectors], axis=-1),
            np.concatenate([vector.errors for vector in vectors]),
            vectors[0].places if is_set else [p for vector in vectors for p in vector.places],
            min(vector.error_kind for vector in vectors),
            vectors[0].comments,
        )

    def __getitem__(self, kept: Flags) -> "Vector":
        places = self.places if self.values.ndim > 1 else [*itertools.compress(self.places, kept)]
        own = self.points[kept], self.values[..., kept], self.errors[kept], places
        return Vector(self.name, self.layout, *own, self.error_kind, self.comments)

    def place(self, row: int) -> str:
        return self.places[row] if self.values.ndim == 1 else self.name


def read_vector(content: Table | Arrays | Path, side: VectorOptions) -> Vector | None:
    """None for an lsstypes file that holds a window alone."""
    if isinstance(content, Path):
        found = read_lsstypes(content, "observable") or read_lsstypes(content, "covariance")
        if "covariance" in found:
            raise BisqError(f"{content} holds a covariance, not a measurement. Swap the two.")
        return Vector.of(str(content), "lsstypes", *found["observable"][:2]) if found else None
    if isinstance(content, Arrays):
        names.require_unit(" ".join(content.labels), side.read.units, content.name)
        return _from_arrays(content, side, None)
    name, shape = content.name, content.numbers.squeeze().shape
    edges = side.read.s_edges or side.read.k_edges
    is_bare = edges and content.lines is None and not side.columns
    if len(shape) == 2 and not (is_bare and len(edges or ()) - 1 != shape[0]):
        return _from_table(content, side)
    if not edges:
        raise BisqError(
            f"{name} holds numbers in the shape {shape}, which is no table of bins and multipoles. "
            "Is it cut off? If it holds only values, give `s_edges` or `k_edges`."
        )
    values = content.numbers if content.lines is None else content.columns(content.body)
    return _from_arrays(
        Arrays(name, ["edges", "values"], [edges, values.squeeze()].__getitem__), side, None
    )


def _from_table(table: Table, side: VectorOptions) -> Vector:
    require_within_limit(max(table.numbers.shape), table.name)
    names.require_unit(table.comments, side.read.units, table.name)
    stated = columns.stated_names(table, side)
    if not stated and columns.lies_on_its_side(table):
        table = Table(table.name, table.columns(table.body).T, comments=table.comments)
    labels = stated or columns.implied_names(table, side.columns_option)

    def load(index: int) -> Any:
        is_label = role_of(labels[index]).kind == "sample" and index in table.labels
        return table.labels[index] if is_label else table.column(index)

    vector = _from_arrays(Arrays(table.name, labels, load), side, table.place)
    is_settled = side.columns or side.read.s_edges or side.read.k_edges
    if (
        np.isnan(vector.points.edges).all()
        and not is_settled
        and names.mentions_edges(table.comments)
    ):
        raise BisqError(
            f"{table.name} says that it lists edges of bins, which would be read as centres. Name "
            f"its columns in `{side.columns_option}`, with s_low, s_high, k_low or k_high for an "
            "edge, and s or k for a centre."
        )
    is_pycorr = "smid" in labels and "savg" in labels
    used = ", ".join(n if role_of(n).kind else f"{n} (unused)" for n in labels if n)
    return replace(
        vector,
        layout=f"{'pycorr ' * is_pycorr}table with columns {used}" + " (no header)" * (not stated),
        error_kind="jackknife" if is_pycorr else "named" if stated else "assumed",
        comments=table.comments,
    )


def _from_arrays(arrays: Arrays, side: VectorOptions, place: Callable[[int], str] | None) -> Vector:
    """The columns of a table have a `place` for each row."""
    roles = {index: role_of(label) for index, label in enumerate(arrays.labels)}
    kinds = [role.kind for role in roles.values()]
    if side.key in arrays.labels or "value" not in kinds:
        for index in [i for i, n in enumerate(arrays.labels) if n in (side.key, "mocks", "data")]:
            roles[index] = roles[index]._replace(kind="value")
    values = [index for index, role in roles.items() if role.kind == "value"]
    if side.key and "sample" not in kinds:  # `post` takes xi0_post and xi2_post
        chosen = [index for index in values if arrays.labels[index].endswith(side.key)]
        roles = {i: role for i, role in roles.items() if i not in values or i in chosen}
    found = f"{arrays.name}: of {', '.join(arrays.labels)},"
    remedy = f"Name the columns in `{side.columns_option}`, from {columns.VALID_NAMES}."
    if not place:
        remedy = f"Name them like columns, or choose with `{side.option}_key`."
    if "wedge" in kinds and (not values or any(n.lower().startswith("mu") for n in arrays.labels)):
        raise BisqError(f"{arrays.name} holds {columns.WEDGES}")
    if "projected" in kinds or ("scaled" in kinds and not values):
        cause = "s²ξ or kP" if "scaled" in kinds else "a projected function"
        raise BisqError(
            f"{found} the values are {cause}. Give the multipoles of ξ or P themselves."
        )
    observables = {r.observable for r in roles.values() if r.kind in (*COORDINATES, "value")} - {""}
    vectors = []
    for observable in sorted(observables, reverse=True) if len(observables) > 1 else [None]:
        own = {
            i: r for i, r in roles.items() if observable is None or r.observable in (observable, "")
        }
        vectors.append(_observable(arrays, own, place, lambda cause: f"{found} {cause}. {remedy}"))
    return Vector.join(vectors)


def _observable(
    arrays: Arrays,
    roles: dict[int, Role],
    place: Callable[[int], str] | None,
    message: Callable[[str], str],
) -> Vector:
    def where(*kinds: str) -> list[int]:
        return [index for index, role in roles.items() if role.kind in kinds]

    def only(kind: str) -> Any:
        if len(where(kind)) > 1:
            raise BisqError(message(f"more than one could be the {kind} of a bin"))
        return next((arrays[index] for index in where(kind)), None)

    ells: list[Any] = [roles[index].ell for index in where("value")]
    if not ells:
        raise BisqError(message("none is known as ξ or P"))
    x, edges = _bins(only, message)
    size, stated = len(x), only("ell")
    is_stacked = stated is not None and stated.size == size and (place or size > MOST_MULTIPOLES)
    if len(ells) > 1 and (is_stacked or len(set(ells) - {None}) not in (0, len(ells))):
        raise BisqError(message("more than one could be the same multipole"))
    place = place or (lambda _: arrays.name)
    blocks = [
        by_multipole(arrays[i], size, f"{arrays.name}: {arrays.labels[i]}", ells != [None])
        for i in where("value")
    ]
    if len({block.shape for block in blocks}) > 1:
        raise BisqError(message("the multipoles differ in shape"))
    values = np.concatenate(blocks, axis=-2)
    count = values.shape[-2]
    require_within_limit(count * size, arrays.name)
    is_padding = ~(x > 0) & ~(np.abs(values.reshape(-1, size)) > 0).any(axis=0)
    for row in np.flatnonzero(~np.isfinite(x) & ~is_padding)[:1]:
        raise BisqError(f"{place(row)}: its bin is empty or not finite. Fill it in.")
    x = np.where(is_padding, np.nan, x)

    named = {role.observable for i, role in roles.items() if i in where(*COORDINATES, "value")}
    observable: Any = max(named) or columns.observable_of(x)
    if where("space"):
        observable = np.where(whole_numbers(only("space"), place) == 1, "xi", "pk")
    if stated is not None and stated.size == size > count == 1:
        ells = [whole_numbers(stated, place)]
    elif stated is not None and None in ells:
        ells = whole_numbers(stated.ravel(), place).tolist()
    elif None in ells:
        ells = [*range(-1, -1 - count, -1)] if count > 1 else [unnamed_ells(x, place)]
    if len(ells) != count:
        raise BisqError(message(f"the values hold {count} multipoles, and not {ells}"))
    sample = next((np.asarray(arrays.load(i)).astype(str) for i in where("sample")), "")
    points = Points.join([Points.of(observable, ell, x, edges, sample) for ell in ells])
    layout = f"arrays {', '.join(arrays.labels[index] for index in where('value'))}"
    vector = Vector.of(arrays.name, layout, points, values.reshape(*values.shape[:-2], -1))
    if values.ndim > 2:
        return vector

    errors = _errors(arrays, roles, values.shape).ravel()
    return replace(vector, errors=errors, places=[*map(place, range(size))] * count)


def _errors(arrays: Arrays, roles: dict[int, Role], shape: tuple[int, ...]) -> Array:
    """Each goes with the multipole that it names, or else by its order or its place."""
    values, found = (
        [i for i in roles if roles[i].kind in own] for own in (["value"], ["err", "var"])
    )
    errors, ells = np.full(shape, np.nan), [roles[index].ell for index in values]
    for order, index in enumerate(found):
        own, (kind, ell, _) = np.abs(arrays[index]), roles[index]
        own = np.sqrt(own) if kind == "var" else own
        if own.size == errors.size and ell is None:
            errors[:] = (own if own.shape[0] != shape[1] else own.T).reshape(shape)
        elif own.shape != shape[1:] or (ell not in (None, *ells) and None not in ells):
            continue
        elif ell is not None and ell in ells:
            errors[ells.index(ell)] = own
        elif len(found) == shape[0] or index - 1 in values:
            errors[order if len(found) == shape[0] else values.index(index - 1)] = own
    return errors


def _bins(only: Callable[[str], Any], message: Callable[[str], str]) -> tuple[Array, Array]:
    centre, low, high, edges = map(only, ("centre", "low", "high", "edges"))
    if centre is None and edges is None and (low is None or high is None):
        centre = only("mean")
    if edges is not None:
        edges = pairs(edges)
    elif low is not None and high is not None and low.shape == high.shape:
        edges = np.c_[low, high]
    elif centre is None and (end := high if low is None else low) is not None and end.size > 1:
        # Each bin touches its neighbour, and the outermost is as wide as the next.
        levels, index = np.unique(end, return_inverse=True)
        ends = np.pad(levels, (1, 0) if low is None else (0, 1), "reflect", reflect_type="odd")
        edges = pairs(ends)[index]
    centre = edges.mean(axis=-1) if centre is None and edges is not None else centre
    if centre is None or centre.ndim != 1:
        raise BisqError(message("none is known as the bin centre, nor as an edge"))
    if edges is not None and edges.shape != (len(centre), 2):
        raise BisqError(message(f"the edges are not those of {len(centre)} bins"))
    return centre, np.full((len(centre), 2), np.nan) if edges is None else edges


def whole_numbers(values: Array, place: Callable[[int], str]) -> Indices:
    for row in np.flatnonzero(~((values == values.round()) & (values >= 0) & (values < 1e9)))[:1]:
        raise BisqError(f"{place(row)}: {values[row]:g} is no index or multipole. Correct it.")
    return values.astype(np.intp)


def by_multipole(array: Array, bins: int, name: str, is_single: bool) -> Array:
    """`array` as (multipoles, bins), or as (mocks, multipoles, bins) if it is a set."""
    if array.ndim in (2, 3) and not is_single:
        if array.shape[-2] == bins != array.shape[-1] <= MOST_MULTIPOLES:
            array = array.swapaxes(-1, -2)
        if array.shape[-1] == bins and array.shape[-2] <= MOST_MULTIPOLES:
            return array
    count, rest = divmod(array.shape[-1] if array.ndim in (1, 2) else 1, bins)
    if rest or not 0 < count <= (1 if is_single else MOST_MULTIPOLES):
        raise BisqError(
            f"{name} has the wrong size: its shape {array.shape} does not fit {bins} bins. Give "
            "(multipoles, bins) or a flat vector, with mocks along a first axis."
        )
    return array.reshape(*array.shape[:-1], count, bins)
