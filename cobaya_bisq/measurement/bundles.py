"""Measurements and mocks as named arrays: .npz files, mappings and data frames."""

from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.checks import require_within_limit
from cobaya_bisq.measurement.containers import Bundle
from cobaya_bisq.measurement.data_tables import read_columns
from cobaya_bisq.measurement.names import require_unit, role_of
from cobaya_bisq.measurement.options import Side
from cobaya_bisq.measurement.parts import Points, Vector
from cobaya_bisq.measurement.table import Table

# An axis no longer than this runs over multipoles, and not over bins or mocks.
MOST_MULTIPOLES = 4


def keys_of(bundle: Bundle, *kinds: str) -> list[str]:
    return [key for key in bundle.loaders if role_of(key).kind in kinds]


def value_keys(bundle: Bundle, side: Side) -> list[str]:
    """The arrays of ξ: one, or one for each multipole. A key such as `post` picks by ending."""
    keys = keys_of(bundle, "xi") or [key for key in bundle.loaders if key in ("mocks", "data")]
    if side.key is not None:
        ending = [key for key in keys if key.endswith(side.key)]
        keys = [side.key] if side.key in bundle.loaders else ending
    ells = [role_of(key).ell for key in keys]
    if len(keys) == 1 or (keys and None not in ells and len(set(ells)) == len(ells)):
        return keys
    asked = "" if side.key is None else f" (`{side.key}` does not)"
    raise BisqError(
        f"{bundle.name} holds the arrays {', '.join(bundle.loaders)}. Say which to take with "
        f"`{side.option}_key`{asked}."
    )


def read_bundle(bundle: Bundle, side: Side) -> Vector:
    require_unit(" ".join(bundle.loaders), side.units, bundle.name)
    keys = value_keys(bundle, side)
    arrays = [bundle[key] for key in keys]
    beside = keys_of(
        bundle, "s", "s_avg", "s_low", "s_high", "ell", "space", "err", "var", "foreign"
    )
    shapes = {array.shape for array in arrays} | {bundle[key].shape for key in beside}
    if len(shapes) == 1 and arrays[0].ndim == 1 and not keys_of(bundle, "edges"):
        require_within_limit(len(arrays[0]), bundle.name)
        table = Table(bundle.name, np.column_stack([bundle[key] for key in beside] + arrays))
        names = [key if role_of(key).kind == "xi" else "xi" for key in keys]
        return read_columns(table, beside + names, side)

    s, edges = _bins(bundle)
    stated = [bundle[key].ravel() for key in keys_of(bundle, "ell")]
    ells = [ell for key in keys if (ell := role_of(key).ell) is not None]
    if stated and len(stated[0]) == len(s) == arrays[0].shape[-1] > MOST_MULTIPOLES:
        points, values = Points(stated[0].astype(np.intp), s, edges), arrays[0]
    else:
        blocks = [
            by_multipole(array, len(s), f"{bundle.name}: {key}", single=bool(ells))
            for key, array in zip(keys, arrays, strict=True)
        ]
        if len({block.shape for block in blocks}) > 1:
            raise BisqError(f"{bundle.name}: {', '.join(keys)} differ in shape. Save them alike.")
        stack = np.concatenate(blocks, axis=-2)
        ells = ells or (stated[0].astype(int).tolist() if stated else [])
        if ells and len(ells) != stack.shape[-2]:
            raise BisqError(
                f"{bundle.name} lists the multipoles {ells}, but {keys[0]} holds "
                f"{stack.shape[-2]}. Make the two agree."
            )
        points = replace(Points.grid(ells or range(stack.shape[-2]), s, edges), named=bool(ells))
        values = stack.reshape(*stack.shape[:-2], -1)
    errors = _errors(bundle, points) if values.ndim == 1 else None
    return Vector(bundle.name, f"arrays {', '.join(keys)}", points, values, errors)


def by_multipole(array: Array, bins: int, name: str, single: bool = False) -> Array:
    """`array` as (multipoles, bins), or as (mocks, multipoles, bins) if it is a set."""
    shape = array.shape
    if array.ndim in (2, 3) and shape[-2] == bins != shape[-1] <= MOST_MULTIPOLES and not single:
        array, shape = array.swapaxes(-1, -2), (*shape[:-2], shape[-1], bins)
    if array.ndim in (1, 2, 3) and shape[-1] % bins == 0:
        count = shape[-1] // bins
        are_blocks = array.ndim > 1 and count == 1 and shape[-2] <= MOST_MULTIPOLES and not single
        if are_blocks:
            return array
        if array.ndim < 3 and count <= (1 if single else MOST_MULTIPOLES):
            return array.reshape(*shape[:-1], count, bins)
    raise BisqError(
        f"{name} has the wrong size: its shape {shape} does not fit {bins} separations. Give "
        "(multipoles, bins) or a flat vector, with mocks along a first axis."
    )


def _bins(bundle: Bundle) -> tuple[Array, Array | None]:
    def first(*kinds: str) -> Array | None:
        keys = keys_of(bundle, *kinds)
        if len(keys) > 1:
            raise BisqError(
                f"{bundle.name}: each of {', '.join(keys)} could be the bins. Keep one."
            )
        return bundle[keys[0]] if keys else None

    s, edges, low, high = first("s"), first("edges"), first("s_low"), first("s_high")
    if edges is None and low is not None and high is not None and low.shape == high.shape:
        edges = np.column_stack([low.ravel(), high.ravel()])
    if edges is not None:
        edges = pairs(edges) if edges.ndim == 1 else edges
        s = edges.mean(axis=-1) if s is None and edges.size else s
    s = first("s_avg") if s is None else s
    if s is None or s.ndim != 1 or not np.isfinite(s).all():
        raise BisqError(
            f"{bundle.name} holds {', '.join(bundle.loaders)}, but no list of finite bin centres. "
            "Add it under the name `s`."
        )
    if edges is not None and edges.shape != (len(s), 2):
        raise BisqError(f"{bundle.name}: {len(s)} bins need {len(s) + 1} edges, or pairs of them.")
    return s, edges


def _errors(bundle: Bundle, points: Points) -> Array | None:
    errors = np.full(len(points), np.nan)
    for key in keys_of(bundle, "err"):
        ell, array = role_of(key).ell, bundle[key]
        rows = np.ones(len(points), bool) if ell is None else (points.ell == ell) & points.named
        if array.size == rows.sum():
            errors[rows] = (array.T if array.shape[-1] <= MOST_MULTIPOLES else array).ravel()
    return None if np.isnan(errors).all() else errors
