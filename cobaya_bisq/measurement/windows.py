"""Windows: an lsstypes matrix, a plain matrix with its bins, or the multipoles Q_ℓ(s)."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.columns import lies_on_its_side
from cobaya_bisq.measurement.covariance_rows import chosen
from cobaya_bisq.measurement.cuts import rows_in
from cobaya_bisq.measurement.data_vector import Window, WindowMatrix, WindowMultipoles
from cobaya_bisq.measurement.lsstypes import LsstypesObject, read_lsstypes
from cobaya_bisq.measurement.names import require_unit, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, Points, Statistic, usual_ells
from cobaya_bisq.measurement.sources import Arrays, files_of, is_keyed, is_lsstypes, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import Vector
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a table of multipoles
_LEAST_REACH = 250.0  # Mpc/h; such a table must span the separations that hold the signal


def read_windows(
    files: Sequence[tuple[str, Path]],
    data: Vector,
    fine: Points,
    options: ReadOptions,
) -> dict[Statistic, Window]:
    """Those of the options, and those in the `files` of each sample, for the `fine` points."""
    windows: dict[Statistic, Window] = {}
    is_used = options.window is None
    for key, rows in fine.statistics.items():
        trees = [path for sample, path in files if sample == key.sample and is_lsstypes(path)]
        found: list[tuple[str, LsstypesObject | WindowMultipoles]] = [
            (str(path), own)
            for path in (trees if options.data_row is None else trees[options.data_row :][:1])
            for own in read_lsstypes(path, "window").values()
            if key.observable in own.points.observable
        ]
        # Beside P(k), a window is that of ξ only where it says so.
        if key.observable == "pk" or "pk" not in fine.observable or _names_xi(options.window):
            source = entry(options.window, "window", *key, is_keyed=is_keyed)
            if source is not None:
                uncut, is_used = data.points[data.points.statistics[key]], True
                uncut = (
                    uncut
                    if np.isnan(uncut.centre).any()
                    else uncut[np.lexsort((uncut.centre, uncut.ell))]
                )
                found.append(
                    _read(source, entry(options.window_bins, "window_bins", *key), uncut, options)
                )
        if len(found) > 1:
            raise BisqError(f"{found[0][0]} and {found[1][0]} each hold a window. Give one.")
        for name, own in found:
            windows[key] = (
                _cut(name, own, data, fine[rows], options)
                if isinstance(own, LsstypesObject)
                else own
            )
    if not is_used:
        raise BisqError("`window` has no effect on what is fitted. Check `observables`.")
    return windows


def _names_xi(window: Any) -> bool:
    return isinstance(window, Mapping) and ("xi" in window or any(map(_names_xi, window.values())))


def _read(
    source: Any, bins: Any, data: Points, options: ReadOptions
) -> tuple[str, LsstypesObject | WindowMultipoles]:
    """Its name and content. A plain matrix has a row for each of the uncut `data`."""
    content = _opened(source, "window")
    if isinstance(content, Path):
        for found in read_lsstypes(content, "window").values():
            return str(content), found
        raise BisqError(f"{content} holds no window. Give one as `window`.")
    name, ells, theory = content.name, options.window_ells, None
    if isinstance(content, Table) and content.numbers.ndim == 2:
        require_unit(content.comments, options.units, name)
        for labels in content.headers() if bins is None and not ells else ():
            if any(_ell_of(label) == 0 for label in labels):
                content.require_width(labels, "the header", "window_ells")
                return name, _named_multipoles(Arrays(name, labels, content.column), data, options)
        values = content.columns(content.body)
        if bins is None and min(values.shape) <= _MOST_COLUMNS:
            s, *poles = values if lies_on_its_side(content) else values.T
            return name, _multipoles(name, s, poles, ells, data, options)
    elif isinstance(content, Arrays):
        if any(_ell_of(label) == 0 for label in content.labels):
            return name, _named_multipoles(content, data, options)
        held = {role_of(label).kind: content[index] for index, label in enumerate(content.labels)}
        ells = ells or tuple(held.pop("ell", np.zeros(0)).astype(int).tolist())
        theory = held.pop("edges", held.pop("centre", None))
        values = held.popitem()[1] if len(held) == 1 else np.zeros(0)
    else:
        values = np.zeros(0)
    if values.ndim != 2 or (bins is None and theory is None):
        raise BisqError(
            f"{name} is no table of s and Q_0, Q_2, ... If it is a matrix, give the centres or "
            "edges of the bins of its columns as `window_bins`, or beside it as `k` or `k_edges`."
        )
    if bins is not None:
        table = _opened(bins, "window_bins")
        if not isinstance(table, Table):
            raise BisqError("`window_bins` must be a list of numbers, or a file that holds one.")
        theory = table.numbers.squeeze()
    assert theory is not None
    return name, _matrix(name, values, theory, ells, data)


def _opened(source: Any, option: str) -> Table | Arrays | Path:
    if len(files := files_of(source)) > 1:
        raise BisqError(f"`{option}` names {len(files)} files. Give one, or {{sample: file}}.")
    return opened(files[0] if files else source, option)


def _ell_of(label: str) -> int | None:
    found = re.fullmatch(r"(?i)\W*(?:q|w|window)[\W_]*(\d+)\W*(\([sr]\))?\W*", label)
    return int(found[1]) if found else None


def _named_multipoles(arrays: Arrays, data: Points, options: ReadOptions) -> WindowMultipoles:
    ells = {index: ell for index, n in enumerate(arrays.labels) if (ell := _ell_of(n)) is not None}
    s = [i for i, n in enumerate(arrays.labels) if role_of(n).kind in ("centre", "mean")]
    if not s:
        raise BisqError(f"{arrays.name}: none of {', '.join(arrays.labels)} is known as s.")
    poles = [arrays[index] for index in ells]
    return _multipoles(arrays.name, arrays[s[0]], poles, [*ells.values()], data, options)


def _multipoles(
    name: str, s: Array, poles: list[Array], ells: Any, data: Points, options: ReadOptions
) -> WindowMultipoles:
    if data.observable[0] != "pk":
        raise BisqError(f"{name} holds multipoles Q_ℓ(s), which apply to P(k) alone. Leave it out.")
    ells, s = np.array(ells or usual_ells(len(poles))), s * options.scale_of("xi")
    if len(ells) != len(poles) or 0 not in ells or {np.shape(pole) for pole in poles} != {s.shape}:
        raise BisqError(
            f"{name} holds {len(poles)} multipoles beside s. List them, with 0, in `window_ells`."
        )
    for row in np.flatnonzero(
        ~np.isfinite([s, *poles]).all(axis=0) | (np.diff(s, prepend=-1) <= 0)
    )[:1]:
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


def _matrix(name: str, values: Array, theory: Array, ells: Any, data: Points) -> LsstypesObject:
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
    return LsstypesObject(data, values, grid)


def _cut(
    name: str,
    window: LsstypesObject,
    data: Vector,
    rows: Points,
    options: ReadOptions,
) -> WindowMatrix:
    """The window of these `rows`, on the theory's bins that they draw from."""
    theory, sample = window.theory, str(rows.sample[0])
    assert theory is not None
    is_own = chosen(window.points, sample, options.data_key, name, "data")
    matrix = window.values[is_own][
        rows_in(window.points[is_own].of_sample(sample), name, rows, data)
    ]
    for row in np.flatnonzero(~np.isfinite(matrix).all(axis=1) | ~matrix.any(axis=1))[:1]:
        raise BisqError(
            f"{name}: the window is zero or not finite for {rows.describe(row)}. Leave that bin "
            "out."
        )
    used = matrix.any(axis=0)
    if set(theory.observable[used]) != {rows.observable[0]} or len(set(theory.sample[used])) > 1:
        raise BisqError(
            f"{name}: the window draws on theory other than one set of multipoles of the data's "
            "own observable, such as P(k) for ξ, or templates. Give a window without those."
        )
    used &= theory.ell % 2 == 0  # the model has no odd multipoles
    edges = options.scale_of(rows.observable[0]) * theory.edges[used]
    return WindowMatrix(matrix[:, used], theory.ell[used], edges)
