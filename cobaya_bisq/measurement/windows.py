"""Windows: an lsstypes matrix, a plain matrix with its bins, or the multipoles Q_ℓ(s)."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.columns import lies_on_its_side
from cobaya_bisq.measurement.lsstypes import Content, read_lsstypes
from cobaya_bisq.measurement.model import WindowMatrix, WindowMultipoles
from cobaya_bisq.measurement.names import require_unit, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, Points, usual_ells
from cobaya_bisq.measurement.sources import Arrays, files_of, opened
from cobaya_bisq.measurement.text import Table

_MOST_COLUMNS = 12  # of a table of multipoles
_LEAST_REACH = 250.0  # Mpc/h; such a table must span the separations that hold the signal


def read_window(
    source: Any, bins: Any, data: Points, options: ReadOptions
) -> tuple[str, Content | WindowMultipoles]:
    """Its name and content. A plain matrix has a row for each of the uncut `data`."""
    content = _opened(source, "window")
    if isinstance(content, Path):
        for found in read_lsstypes(content, "window").values():
            return str(content), found
        raise BisqError(f"{content} holds no window. Give one as `window`.")
    name, ells, theory = content.name, options.window_ells, None
    if isinstance(content, Table):
        require_unit(content.comments, options.units, name)
        values = content.columns(content.body) if content.numbers.ndim == 2 else content.numbers
        if values.ndim != 2 or (bins is None and min(values.shape) > _MOST_COLUMNS):
            raise BisqError(
                f"{name} is no table of s and Q_0, Q_2, ... If it is a matrix, give the centres "
                "or edges of the bins of its columns as `window_bins`."
            )
        if bins is None:
            labels = next(
                (n for n in content.headers() if _ells(n[1:]) and content.is_named_by(n)), []
            )
            s, *poles = values if lies_on_its_side(content) else values.T
            return name, _multipoles(name, s, poles, ells or _ells(labels[1:]), data, options)
    else:
        kinds = {role_of(label).kind: index for index, label in enumerate(content.labels)}
        others = [
            i
            for i, n in enumerate(content.labels)
            if role_of(n).kind not in ("centre", "edges", "ell")
        ]
        ells = ells or (tuple(content[kinds["ell"]].astype(int)) if "ell" in kinds else None)
        scale = next((content[kinds[kind]] for kind in ("edges", "centre") if kind in kinds), None)
        if scale is not None and (named := _ells([content.labels[index] for index in others])):
            return name, _multipoles(
                name, scale, [content[i] for i in others], named, data, options
            )
        if len(others) != 1 or (scale is None and bins is None):
            raise BisqError(
                f"{name} holds {', '.join(content.labels)}. Give s, Q0, Q2, ..., or one matrix "
                "beside `k` or `k_edges`, and perhaps `ells`."
            )
        values, theory = np.atleast_2d(content[others[0]]), scale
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


def _ells(labels: Any) -> tuple[int, ...] | None:
    found = [
        re.fullmatch(r"(?i)\W*(?:q|w|window)\W*_?\W*(\d+)\W*(\([sr]\))?\W*", n) for n in labels if n
    ]
    return tuple(int(match[1]) for match in found if match) if found and all(found) else None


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
    if not (np.isfinite([s, *poles]).all() and len(s) > 1 and np.all(np.diff(s) > 0) and s[0] >= 0):
        raise BisqError(f"{name}: s must rise from row to row, and all must be finite. Repair it.")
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
    return WindowMultipoles(s, ells, np.array(poles))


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
    return Content(data, values, grid)


def on_theory(name: str, matrix: Array, theory: Points, rows: Points, scale: float) -> WindowMatrix:
    """The window of these `rows`, on the theory's bins that they draw from."""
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
    return WindowMatrix(matrix[:, used], theory.ell[used], scale * theory.edges[used])
