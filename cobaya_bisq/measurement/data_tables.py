"""Measurements as tables: wide, stacked, `space ell scale value`, ECSV and pycorr's text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import count_blocks
from cobaya_bisq.measurement.names import Role, require_unit, role_of
from cobaya_bisq.measurement.options import Side
from cobaya_bisq.measurement.parts import Points, Vector
from cobaya_bisq.measurement.table import Table
from cobaya_bisq.measurement.unnamed import name_columns

_SEPARATIONS = {"s", "s_avg", "s_low", "s_high"}
_VALID_NAMES = "s, s_low, s_high, ell, space, xi, xi0, xi2, xi4, err, err0, err2, err4 and skip"
_CORRELATION_SPACE = 1


def read_table(table: Table, side: Side) -> Vector:
    """`table` as one measurement, with its columns named by option, header or convention."""
    require_unit(table.comments, side.units, table.name)
    if side.columns is not None:
        for name in side.columns:
            if not role_of(name).kind:
                raise BisqError(
                    f"`{side.columns_option}` holds {name!r}. The valid names are {_VALID_NAMES}."
                )
        table.require_width(side.columns, f"`{side.columns_option}`", side.columns_option)
        return read_columns(table, side.columns, side)
    if (header := _header(table, side)) is not None:
        return read_columns(table, header, side)
    if _lies_on_its_side(table):
        table = Table(table.name, table.columns(table.body).T, comments=table.comments)
    vector = read_columns(table, name_columns(table, side.columns_option), side)
    return replace(vector, layout=f"{vector.layout} (no header)", error_kind="assumed")


def _lies_on_its_side(table: Table) -> bool:
    """Whether the first row holds the separations, as numpy.savetxt(path, [s, xi]) leaves them."""
    first = table.numbers[0]
    return table.width > max(len(table.numbers), 4) and bool(np.mean(first[1:] > first[:-1]) > 0.8)


def _header(table: Table, side: Side) -> list[str] | None:
    misfit = None
    for names in table.headers():
        kinds = [role_of(name).kind for name in names]
        known = [kind for kind in kinds if kind not in ("", "skip")]
        if len(names) == table.width:
            if _SEPARATIONS & set(kinds) or "foreign" in kinds or len(known) > 1:
                return names
        elif misfit is None and _SEPARATIONS & set(kinds) and len(known) > max(1, len(names) / 2):
            misfit = names
    if misfit is not None and not _lies_on_its_side(table):
        table.require_width(misfit, "the header", side.columns_option)
    return None


def read_columns(table: Table, names: Sequence[str], side: Side) -> Vector:
    roles = [role_of(name) for name in names]
    found = {role.kind: [i for i, r in enumerate(roles) if r.kind == role.kind] for role in roles}
    _require_usable(table, names, roles, side.columns_option)

    rows = np.arange(len(table.numbers))
    if "space" in found:
        rows = rows[table.whole_numbers(found["space"][0]) == _CORRELATION_SPACE]
        if not len(rows):
            raise BisqError(
                f"{table.name} has no row with space = 1, so no ξ. Give a file of ξ(s)."
            )
    places = [table.place(row) for row in rows.tolist()]
    s, edges = _bins(table, {kind: indices[0] for kind, indices in found.items()})
    s, edges = s[rows], None if edges is None else edges[rows]

    value_columns = found["xi"]
    ells = [roles[index].ell for index in value_columns]
    named = [ell for ell in ells if ell is not None]
    if "ell" in found:
        points, shape = Points(table.whole_numbers(found["ell"][0])[rows], s, edges), "stacked"
    elif named:
        points, shape = Points.grid(named, s, edges), "wide"
    elif len(ells) > 1:
        points, shape = replace(Points.grid(range(len(ells)), s, edges), named=False), "wide"
    else:
        points = Points(count_blocks(s, places.__getitem__), s, edges, named=False)
        shape = "stacked" if points.ell.any() else "one-multipole"
    errors = _errors(table, roles, value_columns)
    is_pycorr = "smid" in names and "savg" in names
    used = [
        name if role.kind else f"{name} (unused)"
        for name, role in zip(names, roles, strict=True)
        if name
    ]
    return Vector(
        table.name,
        f"{'pycorr' if is_pycorr else shape} table with columns {', '.join(used)}",
        points,
        np.concatenate([table.column(index)[rows] for index in value_columns]),
        None if errors is None else errors[:, rows].ravel(),
        "jackknife" if is_pycorr else "named",
        places * len(value_columns),
        table.comments,
    )


def _require_usable(table: Table, names: Sequence[str], roles: list[Role], option: str) -> None:
    kinds = [role.kind for role in roles]
    values = [role for role in roles if role.kind == "xi"]
    remedy = f"Name the columns in `{option}`, from {_VALID_NAMES}."
    single = [kind for kind in (*_SEPARATIONS, "ell", "space") if kinds.count(kind) > 1]
    if "foreign" in kinds:
        cause = f"{names[kinds.index('foreign')]} does not belong to multipoles of ξ(s)"
        remedy = "Give the multipoles of the correlation function."
    elif "scaled" in kinds and not values:
        cause = f"{names[kinds.index('scaled')]} is s²ξ"
        remedy = "Divide the values by s², and give the covariance of ξ itself."
    elif not values:
        cause = "none is known as ξ"
    elif not ({"s", "s_avg"} & set(kinds) or {"s_low", "s_high"} <= set(kinds)):
        cause = "none is known as the bin centre, nor are two as its edges"
    elif single:
        cause = f"more than one could be {single[0]}"
    elif len(values) > 1 and (
        "ell" in kinds or (any(v.ell is not None for v in values) and _clash(values))
    ):
        cause = "more than one could be the same multipole"
    else:
        return
    raise BisqError(f"{table.name}: of the columns {', '.join(names)}, {cause}. {remedy}")


def _clash(values: list[Role]) -> bool:
    return len(set(values)) < len(values) or any(value.ell is None for value in values)


def _bins(table: Table, column: dict[str, int]) -> tuple[Array, Array | None]:
    if "s_low" in column and "s_high" in column:
        edges = np.column_stack([table.coordinate(column[end]) for end in ("s_low", "s_high")])
        return table.coordinate(column["s"]) if "s" in column else edges.mean(axis=1), edges
    return table.coordinate(column["s"] if "s" in column else column["s_avg"]), None


def _errors(table: Table, roles: list[Role], value_columns: list[int]) -> Array | None:
    """A row of errors for each column of values; NaN where it has none."""
    columns = [index for index, role in enumerate(roles) if role.kind in ("err", "var")]
    if not columns:
        return None
    ells = [roles[index].ell for index in value_columns]
    errors = np.full((len(ells), len(table.numbers)), np.nan)
    for order, index in enumerate(columns):
        kind, ell = roles[index]
        if ell in ells and ell is not None:
            owner = ells.index(ell)
        elif ell is not None and any(other is not None for other in ells):
            continue
        elif len(columns) == len(ells):
            owner = order
        elif index - 1 in value_columns:
            owner = value_columns.index(index - 1)
        else:
            continue
        column = table.column(index)
        errors[owner] = np.sqrt(np.abs(column)) if kind == "var" else column
    return errors
