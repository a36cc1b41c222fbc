"""Windows: an lsstypes matrix, a plain matrix with its bins, or the multipoles Q_ℓ(s)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.columns import lies_on_its_side
from cobaya_bisq.measurement.content import Content, in_sample
from cobaya_bisq.measurement.data_vector import DataVector, Window, WindowMatrix, WindowMultipoles
from cobaya_bisq.measurement.lsstypes import Tree
from cobaya_bisq.measurement.names import require_unit, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, Points, Statistic, usual_ells
from cobaya_bisq.measurement.sources import BOX, files_of, is_box, is_keyed, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a table of multipoles
_LEAST_REACH = 250.0  # Mpc/h; such a table must span the separations that hold the signal
# The headers of `bisq mock`, of a user, and of pypower with no randoms and one line of sight.
_OF_A_BOX = re.compile(
    r"(?m)^\W*(A mock from bisq mock:|window *[:=] *box\W*$"
    r"|randoms_size1 = 0$(?s:.*)los_type = global$)"
)


def read_windows(
    files: Sequence[tuple[str, Table | Tree]],
    data: Content,
    kept: Indices,
    merged: Points,
    options: ReadOptions,
) -> dict[Statistic, Window | None]:
    """Those of the options, and those in the `files` of each sample, for the `kept` points.

    None is that of a periodic box. A statistic of which nothing tells is left out.
    """
    windows: dict[Statistic, Any] = {}
    points, is_used = data.points[kept], options.window is None
    for key, rows in points.statistics.items():
        items = [item for sample, item in files if sample == key.sample]
        trees = [item for item in items if isinstance(item, Tree)]
        trees = trees if options.data_row is None else trees[options.data_row :][:1]
        read = filter(None, (tree.read("window", options.data_key) for tree in trees))
        held = [window for window in read if key.observable in window.points.observable]
        source = _source_of(options.window, key, points)
        names = [window.name for window in held] + ["`window`"] * (source is not None)
        if len(names) > 1:
            raise BisqError(f"{names[0]} and {names[1]} each hold a window. Give one.")
        is_used |= source is not None
        if all(isinstance(item, Table) and _OF_A_BOX.search(item.comments) for item in items):
            source = BOX if source is None else source
        for window in held if source is None else [_read(source, data.points, key, options)]:
            is_matrix = isinstance(window, Content)
            windows[key] = _cut(window, data, kept[rows], merged, options) if is_matrix else window
    if not is_used:
        raise BisqError("`window` has no effect on what is fitted. Check `observables`.")
    return windows


def with_boxes(window: Any, data: DataVector) -> Any:
    """The `window` with which the data were read, calling each P(k) that has none a box's."""
    if window is None and not data.windows:
        return BOX
    stated: dict[str, dict[str, Any]] = {}
    for key in data.points.statistics:
        source = _source_of(window, key, data.points) if key in data.windows else BOX
        stated.setdefault(key.sample, {})[key.observable] = source
    return stated.get("", stated)


def _source_of(window: Any, key: Statistic, points: Points) -> Any:
    # Beside P(k), a window is that of ξ only where it says so.
    applies = key.observable == "pk" or "pk" not in points.observable or _names_xi(window)
    return entry(window if applies else None, "window", *key, is_keyed=is_keyed)


def _names_xi(window: Any) -> bool:
    return isinstance(window, Mapping) and ("xi" in window or any(map(_names_xi, window.values())))


def _read(source: Any, points: Points, key: Statistic, options: ReadOptions) -> Any:
    """Multipoles Q_ℓ(s), a matrix, or None. A plain matrix has a row for each uncut point."""
    if is_box(source):
        return None
    table, theory = _opened(source, "window"), entry(options.window_bins, "window_bins", *key)
    if isinstance(table, Tree):
        if not (window := table.read("window", options.data_key)):
            raise BisqError(f"{table.name} holds no window. Give one as `window`.")
        return window
    values: Any = np.zeros(0)
    ells = options.window_ells
    require_unit(table.comments, options.units, table.name)
    for names in table.headers() if theory is None and not ells else ():
        if not table.names and 0 in map(_ell_of, names):
            table = table.named(names, "window_ells")
    if 0 in map(_ell_of, table.names):
        return _named_multipoles(table, key, options)
    if table.numbers.ndim == 2:
        values = table.columns(table.body)
        if theory is None and min(values.shape) <= _MOST_COLUMNS:
            s, *poles = values if lies_on_its_side(table) else values.T
            return _multipoles(table.name, s, poles, ells, key, options)
    held = {role_of(name).kind: table.column(index) for index, name in enumerate(table.names)}
    ells = ells or tuple(held.pop("ell", np.zeros(0)).astype(int).tolist())
    bins = held.pop("edges", held.pop("centre", None))
    values = held.popitem()[1] if len(held) == 1 else values
    if theory is not None:
        if isinstance(listed := _opened(theory, "window_bins"), Tree) or listed.names:
            raise BisqError("`window_bins` must be a list of numbers, or a file that holds one.")
        bins = listed.numbers.squeeze()
    if values.ndim != 2 or bins is None:
        raise BisqError(
            f"{table.name} is no table of s and Q_0, Q_2, ... If it is a matrix, give the centres "
            "or edges of its columns' bins as `window_bins`, or beside it as `k` or `k_edges`."
        )
    points = points[points.statistics[key]]
    if not np.isnan(points.centre).any():
        points = points[np.lexsort((points.centre, points.ell))]
    return _matrix(table.name, values, bins, ells, points)


def _opened(source: Any, option: str) -> Table | Tree:
    if len(files := files_of(source)) > 1:
        raise BisqError(f"`{option}` names {len(files)} files. Give one, or {{sample: file}}.")
    return opened(files[0] if files else source, option)


def _ell_of(label: str) -> int | None:
    match = re.fullmatch(r"(?i)\W*(?:q|w|window)[\W_]*(\d+)\W*(\([sr]\))?\W*", label)
    return int(match[1]) if match else None


def _named_multipoles(table: Table, key: Statistic, options: ReadOptions) -> Window:
    ells = {index: ell for index, n in enumerate(table.names) if (ell := _ell_of(n)) is not None}
    scales = [i for i, n in enumerate(table.names) if role_of(n).kind in ("centre", "mean")]
    if not scales:
        raise BisqError(f"{table.name}: none of {', '.join(table.names)} is known as s.")
    s, *poles = map(table.column, [scales[0], *ells])
    return _multipoles(table.name, s, poles, [*ells.values()], key, options)


def _multipoles(
    name: str, s: Array, poles: list[Array], ells: Any, key: Statistic, options: ReadOptions
) -> Window:
    if key.observable != "pk":
        raise BisqError(f"{name} holds multipoles Q_ℓ(s), which apply to P(k) alone. Leave it out.")
    ells, s = np.array(ells or usual_ells(len(poles))), s * options.scale_of("xi")
    if len(ells) != len(poles) or 0 not in ells or {np.shape(pole) for pole in poles} != {s.shape}:
        raise BisqError(
            f"{name} holds {len(poles)} multipoles beside s. List them, with 0, in `window_ells`."
        )
    is_sound = np.isfinite([s, *poles]).all(axis=0) & (np.diff(s, prepend=-1) > 0)
    for row in np.flatnonzero(~is_sound)[:1]:
        raise BisqError(f"{name}, row {row + 1}: s must rise, and all must be finite. Repair it.")
    # Its norm is that of the measurement, so it is checked but never changed.
    near, far, last = np.interp([10, 200, s[-1]], s, poles[ells.tolist().index(0)])
    if s[0] > 30 or (s[-1] < _LEAST_REACH and last > 0.05 * near):
        raise BisqError(
            f"{name} spans s = {s[0]:g} to {s[-1]:g}, but Q_ℓ(s) must span 30 to {_LEAST_REACH:g} "
            "Mpc/h or more. Is it cut off? If it is a matrix, give `window_bins`."
        )
    if not (0.2 < near < 5 and far < 1.1 * near):
        raise BisqError(
            f"{name}: Q_0 is {near:.3g} at s = 10 and {far:.3g} at 200 Mpc/h, where a window "
            "starts near 1 and falls. Divide pair counts by each shell's volume and by the norm of "
            "P(k)."
        )
    return WindowMultipoles(s, np.sort(ells), np.array(poles)[ells.argsort()])


def _matrix(name: str, values: Array, theory: Array, ells: Any, data: Points) -> Content:
    observable, rows = data.observable[0], len(data)
    if values.shape[0] != rows == values.shape[1]:
        values = values.T
    counts = [len(ells)] if ells else [1, 2, 3, 4]
    edges = None
    if theory.ndim == 2 and theory.shape[1] == 2:
        edges = theory
    elif theory.ndim == 1 and len(np.unique(theory)) < len(theory) == values.shape[1]:
        edges = np.c_[theory, theory][: len(np.unique(theory))]  # the same for each multipole
    elif theory.ndim == 1:
        are_centres = values.shape[1] / len(theory) in counts
        edges = np.c_[theory, theory] if are_centres else pairs(theory)
    if edges is None or len(values) != rows or values.shape[1] / max(len(edges), 1) not in counts:
        raise BisqError(
            f"{name} has the wrong size: its shape is {values.shape}. It needs a row for each of "
            f"the {rows} uncut values ({data.summary()}), and a column for each of {len(theory)} "
            "`window_bins` in each of `window_ells`."
        )
    if not (np.all(edges >= 0) and np.all(np.diff(edges.mean(axis=1)) > 0)):
        raise BisqError(f"{name}: the bins of its columns must rise from 0 or more. Repair them.")
    if (edges.max() > 30) != (observable == "xi") and not 0 < edges.min() < 0.02:
        raise BisqError(
            f"{name}: its bins end at {edges.max():g}, so they are not in {SCALE[observable]}."
        )
    grid = Points.grid(observable, ells or usual_ells(values.shape[1] // len(edges)), edges)
    return Content(name, "window matrix", values, data, theory=grid)


def _cut(
    window: Content, data: Content, kept: Indices, merged: Points, options: ReadOptions
) -> Window:
    """The window of the `kept` points of one statistic, on the theory's bins that they draw on."""
    name, theory = window.name, window.theory
    sample, observable = str(data.points.sample[kept[0]]), data.points.observable[kept[0]]
    rows = in_sample(window.points, sample, options.data_side(), name)
    window = replace(window, points=window.points[rows].of_sample(sample))
    matrix = window.values[rows][window.rows_for(data, kept, merged)]
    for row in kept[~np.isfinite(matrix).all(axis=1) | ~matrix.any(axis=1)][:1]:
        raise BisqError(
            f"{name}: the window is zero or not finite for {data.describe(row)}. Cut that bin."
        )
    used = matrix.any(axis=0)
    if set(theory.observable[used]) != {observable} or len(set(theory.sample[used])) > 1:
        raise BisqError(
            f"{name}: the window draws on theory other than one set of multipoles of the data's "
            "own observable, such as P(k) for ξ, or templates. Give a window without those."
        )
    # The model has neither odd multipoles nor wide-angle terms.
    used &= (theory.ell % 2 == 0) & np.isfinite(theory.centre)
    edges = options.scale_of(observable) * theory.edges[used]
    return WindowMatrix(matrix[:, used], theory.ell[used], edges)
