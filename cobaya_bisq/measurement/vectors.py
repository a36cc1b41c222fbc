"""From a table to points with values: one measurement, or a set of mocks."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import columns, names
from cobaya_bisq.measurement.bins import Place, pairs, unnamed_ells
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.lsstypes import Tree
from cobaya_bisq.measurement.names import COORDINATES, OBSERVABLES, Role, role_of
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.points import Points, require_within_limit
from cobaya_bisq.measurement.text import Table

# An axis no longer than this runs over multipoles, and not over bins or mocks.
MOST_MULTIPOLES = 4
_Roles = dict[int, Role]  # by the index of a column


def read_vector(table: Table | Tree, side: VectorOptions) -> Content | None:
    """None for an lsstypes file that holds a window alone."""
    if isinstance(table, Tree):
        vector = table.read("observable", side.key)
        if not vector and table.read("covariance", side.key):
            raise BisqError(f"{table.name} holds a covariance, not a measurement. Swap the two.")
        return vector
    names.require_unit(table.comments or " ".join(table.names), side.read.units, table.name)
    if table.names:
        return from_named(table, side)
    shape, edges = table.numbers.squeeze().shape, side.read.s_edges or side.read.k_edges or ()
    is_bare = edges and table.lines is None and not side.columns
    if len(shape) == 2 and not (is_bare and len(edges) - 1 != shape[0]):
        return _from_rows(table, side)
    if not edges:
        raise BisqError(
            f"{table.name} holds numbers in the shape {shape}, which is no table of bins and "
            "multipoles. Is it cut off? If it holds only values, give `s_edges` or `k_edges`."
        )
    values = table.numbers if table.lines is None else table.columns(table.body)
    arrays = [edges, values.squeeze()]
    return from_named(Table(table.name, names=["edges", "values"], load=arrays.__getitem__), side)


def _from_rows(table: Table, side: VectorOptions) -> Content:
    require_within_limit(max(table.numbers.shape), table.name)
    table = columns.with_stated_names(table, side)
    if not (is_named := bool(table.names)):
        if columns.lies_on_its_side(table):
            table = Table(table.name, table.columns(table.body).T, comments=table.comments)
        table = replace(table, names=columns.implied_names(table, side))
    vector = from_named(table, side)
    is_settled = side.columns or side.read.s_edges or side.read.k_edges
    has_edges = not np.isnan(vector.points.edges).all()
    if not (is_settled or has_edges) and names.mentions_edges(table.comments):
        raise BisqError(
            f"{table.name} says that it lists edges of bins, which would be read as centres. Name "
            f"its columns in `{side.columns_option}`, with s_low, s_high, k_low or k_high for an "
            "edge, and s or k for a centre."
        )
    is_pycorr = {"smid", "savg"} <= {*table.names} and "nmodes" not in table.names
    used = ", ".join(n if role_of(n).kind else f"{n} (unused)" for n in table.names if n)
    return replace(
        vector,
        layout=f"{'pycorr ' * is_pycorr}table with columns {used}"
        + " (no header)" * (not is_named),
        error_kind="jackknife" if is_pycorr else "named" if is_named else "assumed",
        comments=table.comments,
    )


def from_named(table: Table, side: VectorOptions) -> Content:
    """From columns or arrays whose names say what they are."""
    roles = dict(enumerate(map(role_of, table.names)))
    if (edges := side.read.mu_edges) and not any(n.lower().startswith("mu") for n in table.names):
        named = [table.names[index].lower() for index in _where(roles, "wedge", "value")]
        along = [len(re.findall("par|rad|∥", n)) - len(re.findall("perp|tra|⊥", n)) for n in named]
        lows = pairs(np.array(edges))[:, 0]
        if len(along) == len(lows) and np.any(np.diff(along) * np.diff(lows) < 0):
            raise BisqError(f"{table.name}: `mu_edges` needs a pair for each of {named}, in turn.")
        roles |= {index: Role("value") for index in _where(roles, "wedge")}
    kinds = [role.kind for role in roles.values()]
    if side.key in table.names or "value" not in kinds:
        for index in [i for i in roles if table.names[i] in (side.key, "mocks", "data")]:
            roles[index] = roles[index]._replace(kind="value")
    values = _where(roles, "value")
    if side.key and "sample" not in kinds:  # `post` takes xi0_post and xi2_post
        roles = {i: roles[i] for i in roles if i not in values or table.names[i].endswith(side.key)}
    listing = f"{table.name}: of {', '.join(table.names)},"
    remedy = f"Name the columns in `{side.columns_option}`, from {columns.VALID_NAMES}."
    if table.load:
        remedy = f"Name them like columns, or choose with `{side.option}_key`."
    if "wedge" in kinds and (not values or any(n.lower().startswith("mu") for n in table.names)):
        raise BisqError(f"{table.name} holds {columns.WEDGES}")
    if "projected" in kinds or ("scaled" in kinds and not values):
        cause = "s²ξ or kP" if "scaled" in kinds else "a projected function"
        raise BisqError(
            f"{listing} the values are {cause}. Give plain multipoles of ξ or P, or w(θ) with "
            "`observables: [w]`."
        )
    groups = [roles]
    if _observables(roles) == {*OBSERVABLES}:
        groups = [{i: r for i, r in roles.items() if r.observable in (o, "")} for o in OBSERVABLES]

    def unclear(cause: str) -> BisqError:
        return BisqError(f"{listing} {cause}. {remedy}")

    vectors = [_one_observable(table, group, unclear) for group in groups]
    mu = [[group[index].mu for index in _where(group, "value")] for group in groups]
    return Content.join([*map(partial(_as_wedges, side.read.mu_edges), vectors, mu)])


def _as_wedges(stated: Any, vector: Content, named: list[Any]) -> Content:
    """With the edges in μ that an option has `stated`, or else those that columns have `named`."""
    wedges, points = pairs(np.array(stated)).tolist() if stated else named, vector.points
    if not any(wedges):
        return vector
    if not stated and all(named) and named != sorted(named):
        raise BisqError(
            f"{vector.name}: its wedges do not rise in μ. If the covariance has this order too, "
            f"give `mu_edges: {[*map(list, named)]}`."
        )
    is_alike = all(np.allclose(a, b, atol=0.01) for a, b in zip(named, wedges, strict=False) if a)
    if max(points.ells) >= 0 or len(wedges) != len(points.ells) or not (all(wedges) and is_alike):
        raise BisqError(
            f"{vector.name} holds {len(points.ells)} columns or blocks of values, which are not "
            f"the wedges {wedges}. Give one for each, named xi or P alone or after its wedge."
        )
    points = replace(points, ell=-2 * (points.ell + 1))
    return replace(vector, points=points.with_wedges(dict(zip(points.ells, wedges, strict=True))))


def _where(roles: _Roles, *kinds: str) -> list[int]:
    return [index for index, role in roles.items() if role.kind in kinds]


def _observables(roles: _Roles) -> set[str]:
    """Those that the names of the bins and values tell of."""
    return {roles[index].observable for index in _where(roles, *COORDINATES, "value")} - {""}


def _one_observable(table: Table, roles: _Roles, unclear: Callable[[str], BisqError]) -> Content:
    def only(kind: str) -> Any:
        if len(_where(roles, kind)) > 1:
            raise unclear(f"more than one could be the {kind} of a bin")
        return next(map(table.column, _where(roles, kind)), None)

    if not (indices := _where(roles, "value")):
        raise unclear("none is known as ξ or P")
    ells: list[Any] = [roles[index].ell for index in indices]
    x, edges = _bins(only, unclear)
    size, stated = len(x), only("ell")
    has_ell_column = stated is not None and stated.size == size
    is_stacked = has_ell_column and (not table.load or size > MOST_MULTIPOLES)
    if len(ells) > 1 and (is_stacked or len(set(ells) - {None}) not in (0, len(ells))):
        raise unclear("more than one could be the same multipole")
    blocks = [_by_multipole(table, index, size, ells != [None]) for index in indices]
    if len({block.shape for block in blocks}) > 1:
        raise unclear("the multipoles differ in shape")
    values = np.concatenate(blocks, axis=-2)
    count = values.shape[-2]
    require_within_limit(count * size, table.name)
    is_padding = ~(x > 0) & ~(np.abs(values.reshape(-1, size)) > 0).any(axis=0)
    require_filled(np.where(is_padding, 0, x), table.place)
    x = np.where(is_padding, np.nan, x)

    observable: Any = max(_observables(roles), default="") or columns.observable_of(x)
    if _where(roles, "space"):
        observable = np.where(whole_numbers(only("space"), table.place) == 1, "xi", "pk")
    if has_ell_column and size > count == 1:
        ells = [whole_numbers(stated, table.place)]
    elif stated is not None and None in ells:
        ells = whole_numbers(stated.ravel(), table.place).tolist()
    elif None in ells:
        ells = [*range(-1, -1 - count, -1)] if count > 1 else [unnamed_ells(x, table.place)]
    if len(ells) != count:
        raise unclear(f"the values hold {count} multipoles, and not {ells}")
    sample = next((table.label_column(i).astype(str) for i in _where(roles, "sample")), "")
    counts = map(table.column, _where(roles, "modes"))
    modes = next((array for array in counts if array.shape == x.shape), np.nan)
    poles = [Points.of(observable, ell, x, edges, sample) for ell in ells]
    points = Points.join([replace(pole, modes=modes) for pole in poles])
    layout = f"arrays {', '.join(table.names[index] for index in indices)}"
    vector = Content(table.name, layout, values.reshape(*values.shape[:-2], -1), points)
    if values.ndim > 2:
        return vector
    places = () if table.load else [*map(table.place, range(size))] * count
    return replace(vector, errors=_errors(table, roles, values.shape).ravel(), places=places)


def _errors(table: Table, roles: _Roles, shape: tuple[int, ...]) -> Array:
    """Each column of errors goes with the multipole that it names, or by its order or place."""
    values, indices = _where(roles, "value"), _where(roles, "err", "var")
    errors, ells = np.full(shape, np.nan), [roles[index].ell for index in values]
    for order, index in enumerate(indices):
        kind, ell, *_ = roles[index]
        sigma = np.abs(table.column(index)) ** (0.5 if kind == "var" else 1)
        if sigma.size == errors.size and ell is None:
            errors[:] = (sigma if sigma.shape[0] != shape[1] else sigma.T).reshape(shape)
        elif sigma.shape != shape[1:] or (ell not in (None, *ells) and None not in ells):
            continue
        elif ell is not None and ell in ells:
            errors[ells.index(ell)] = sigma
        elif len(indices) == shape[0] or index - 1 in values:
            errors[order if len(indices) == shape[0] else values.index(index - 1)] = sigma
    return errors


def _bins(only: Callable[[str], Any], unclear: Callable[[str], BisqError]) -> tuple[Array, Any]:
    """The centres, and the edges or NaN."""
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
        raise unclear("none is known as the bin centre, nor as an edge")
    if edges is not None and edges.shape != (len(centre), 2):
        raise unclear(f"the edges are not those of {len(centre)} bins")
    return centre, np.nan if edges is None else edges


def require_filled(coordinates: Array, place: Place) -> None:
    for row in np.flatnonzero(~np.isfinite(coordinates))[:1]:
        raise BisqError(f"{place(row)}: its bin is empty or not finite. Fill it in.")


def whole_numbers(values: Array, place: Place) -> Indices:
    for row in np.flatnonzero(~((values == values.round()) & (values >= 0) & (values < 1e9)))[:1]:
        raise BisqError(f"{place(row)}: {values[row]:g} is no index or multipole. Correct it.")
    return values.astype(np.intp)


def _by_multipole(table: Table, index: int, bins: int, is_single: bool) -> Array:
    """An array as (multipoles, bins), or as (mocks, multipoles, bins) if it is a set."""
    array, name = table.column(index), f"{table.name}: {table.names[index]}"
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
