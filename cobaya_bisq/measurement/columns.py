"""The names of a table's columns: from an option, from its header, or from its numbers."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.names import COORDINATES, list_role_of, mentions_wedges, role_of
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.text import Table

VALID_NAMES = (
    "s, s_low, s_high, ell, space, xi, xi0, xi2, err, err0, k, P0, P2 and the like, or skip"
)
WEDGES = "wedges in μ, but not their edges. Give `mu_edges`, and a column for each wedge."
_WIDEST_LIST = 20  # a wider square is a matrix, whatever its comments say


def with_stated_names(table: Table, side: VectorOptions) -> Table:
    """With the names that an option or its header gives to its columns, if either does."""
    option, misfit = side.columns_option, None
    if side.columns is not None:
        for name in [name for name in side.columns if not role_of(name).kind][:1]:
            raise BisqError(f"`{option}` holds {name!r}. The valid names are {VALID_NAMES}.")
        return table.named(side.columns, option, f"`{option}`")
    for names in table.headers():
        kinds = [role_of(name).kind for name in names]
        known = sum(kind not in ("", "skip") for kind in kinds)
        has_bins = not set(kinds).isdisjoint((*COORDINATES, "projected"))
        if len(names) == table.width and (has_bins or known > 1):
            return table.named(names, option)
        if has_bins and known > max(1, len(names) / 2):
            misfit = misfit or names
    if misfit and not lies_on_its_side(table):
        table.named(misfit, option)  # which refuses the wrong number of names
    return table


def lies_on_its_side(table: Table) -> bool:
    """Whether the first row holds the bins, as numpy.savetxt(path, [s, xi]) leaves them."""
    first = table.numbers[0]
    return table.width > max(len(table.numbers), 4) and bool(np.mean(first[1:] > first[:-1]) > 0.8)


def observable_of(centres: Array) -> str:
    """A table of ξ reaches beyond 20 Mpc/h, and one of P(k) has most of its k below 2 h/Mpc."""
    known = centres[centres > 0]
    return "pk" if len(known) and np.median(known) < 2 and known.max() < 20 else "xi"


def implied_names(table: Table, side: VectorOptions) -> list[str]:
    """Names as a header would give them. A column named `err` is still to be confirmed."""
    words, option = f"{table.name.rpartition('/')[2]}\n{table.comments}", side.columns_option
    if mentions_wedges(words) and not side.read.mu_edges:
        raise BisqError(f"{table.name} speaks of {WEDGES} Multipoles need a header there.")
    columns = list(table.columns(table.body).T)
    names = _coordinates(columns)
    values, count = columns[len(names) :], len(columns) - len(names)
    # Errors are never negative. Higher multipoles of ξ are somewhere, and P_2 is large.
    are_errors = [not np.any(column < 0) and bool(np.any(column > 0)) for column in values]
    if count > 1 and observable_of(columns[len(names) - 1]) == "pk":
        size = [np.median(np.abs(np.nan_to_num(column))) for column in values]
        are_errors = [are_errors[i] and size[i] < 0.1 * size[0] for i in range(count)]
    half, roles = count // 2, []
    between, after = all(are_errors[1::2]), all(are_errors[half:])
    are_wedges = side.read.mu_edges and count == len(pairs(np.array(side.read.mu_edges)))
    if count == 1 or are_wedges or (count in (2, 3) and not are_errors[1] and "ell" not in names):
        roles = ["value"] * count
    elif (count == 2 and between) or (count in (4, 6) and between != after and "ell" not in names):
        roles = ["value", "err"] * half if between else ["value"] * half + ["err"] * half
    if not roles:
        raise BisqError(
            f"{table.name}: no header says what its {len(columns)} columns are, and their numbers "
            f"do not settle it. Name them in `{option}`, such as [s, xi0, err0, xi2, skip]."
        )
    return ["skip"] * table.body.start + names + roles


def _are_multipoles(column: Array) -> bool:
    return bool(np.isin(column[np.isfinite(column)], (0, 2, 4, 6, 8)).all())


def _coordinates(columns: list[Array]) -> list[str]:
    first, *rest = columns
    if len(rest) > 2 and np.isin(first, (0, 1)).all() and _are_multipoles(rest[0]):
        return ["space", "ell", *_bins(rest[1:])]
    if len(rest) > 1:
        if _are_multipoles(first):
            return ["ell", *_bins(rest)]
        if _are_multipoles(rest[0]) and rest[0].any():
            return ["scale", "ell"]
        counts = first[0] in (0, 1) and np.all(np.diff(first) == 1)
        if counts and np.mean(np.diff(rest[0]) > 0) > 0.8 and not _follows(rest[0], first):
            return ["skip", *_bins(rest)]
    return _bins(columns)


def _bins(columns: list[Array]) -> list[str]:
    """Names for the leading columns that all follow the scale: centres, means and edges."""
    count = next((i for i in range(1, len(columns)) if not _follows(columns[i], columns[0])), 1)
    names = ["skip"] * count
    for low, high in permutations(range(count), 2):
        if np.mean(np.isclose(columns[low][1:], columns[high][:-1], rtol=1e-4)) > 0.7:
            names[low], names[high] = "low", "high"
            return names
    return ["scale", *names[1:]]


def _follows(column: Array, x: Array) -> bool:
    step = np.diff(np.unique(x[np.isfinite(x)])).max(initial=0)
    alike = np.sign(np.diff(column)) == np.sign(np.diff(x))
    return bool(step and np.mean(np.abs(column - x) <= 2 * step) > 0.8 and alike.mean() > 0.8)


def list_columns(table: Table, stated: Sequence[str] | None) -> dict[str, list[int]] | None:
    """Of a long list: the columns of each kind, the row's before the column's. Else None."""
    if not stated and len(table.numbers) == table.width > _WIDEST_LIST:
        return None
    for names in [stated] if stated else table.headers():
        if columns := columns_of_list(names):
            table.named(names, "covariance_columns")  # which refuses the wrong number of names
            return columns
    if stated:
        raise BisqError(
            f"`covariance_columns: [{', '.join(stated)}]` does not describe a long list. Name cov "
            "or inverse in `covariance_columns`, and pairs such as i and j, ell_i and ell_j, or "
            "s_i and s_j; or skip."
        )
    if len(table.body) not in (3, 5, 7, 9) or len(table.numbers) == len(table.body):
        return None
    names = ["skip"] * table.body.start
    for column in table.columns(table.body).T[:-1]:
        levels = np.unique(column[np.isfinite(column)])
        if len(levels) > 0.7 * len(column):
            return None
        counts = len(levels) > 1 and np.median(np.diff(levels)) == 1 and np.median(levels % 1) == 0
        kind = "space" if np.isin(levels, (0, 1)).all() else "index" if counts else "scale"
        names.append("ell" if _are_multipoles(levels) else kind)
    # A list of P(k) alone has no space but 0, as one of the monopole alone has no multipole but 0.
    zeros = [i for i, name in enumerate(names) if name == "ell" and not table.column(i).any()]
    for index in zeros[:2] if names.count("ell") == 4 else ():
        names[index] = "skip"
    return columns_of_list([*names, "cov"])


def columns_of_list(names: Sequence[str]) -> dict[str, list[int]] | None:
    kinds: dict[str, list[int]] = {}
    for kind, _, index in sorted((*list_role_of(name), i) for i, name in enumerate(names)):
        kinds.setdefault(kind, []).append(index)
    kinds.pop("", None)
    entries = [len(kinds.get(kind, ())) for kind in ("cov", "inverse")]
    are_pairs = sum(len(indices) != 2 for indices in kinds.values()) == 1
    return kinds if sum(entries) == 1 and are_pairs and kinds.keys() & {"index", "centre"} else None
