"""The HDF5 files of lsstypes (github.com/adematti/lsstypes), in which DESI publishes.

A file is a tree of labelled groups. Its leaves, in the order of their labels, make up the data
vector. Bins are known by their edges, since `s` is weighted by pairs and varies between files.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.checks import MAX_POINTS, require_within_limit
from cobaya_bisq.measurement.containers import numbers
from cobaya_bisq.measurement.parts import FOREIGN, Matrix, Points, RawWindow, Vector

_MULTIPOLE_LEAVES = ("count2_correlation_pole", "mesh2_correlation_pole")
_LIKELIHOOD, _COVARIANCE, _WINDOW = "gaussian_likelihood", "covariance_matrix", "window_matrix"


class _Leaf(NamedTuple):
    observable: str
    points: Points
    values: Array


def read_lsstypes(path: Path, key: str | None, option: str) -> Vector | RawWindow:
    with _opened(path) as root:
        kind = _text(root["name"])
        if kind == _WINDOW:
            return _window(root, path, key, option)
        if kind == _COVARIANCE:
            raise BisqError(
                f"{path} holds a covariance, not a measurement. Give it as `covariance`."
            )
        leaves = list(_leaves(root["observable"] if kind == _LIKELIHOOD else root))
        points = _points(leaves, path, key, option)
        rows = np.flatnonzero(points.ell != FOREIGN)
        values = np.concatenate([leaf.values for leaf in leaves])
        window = _window(root["window"], path, key, option) if kind == _LIKELIHOOD else None
    return Vector(str(path), f"lsstypes {kind}", points[rows], values[rows], window=window)


def read_lsstypes_covariance(path: Path, key: str | None) -> Matrix | None:
    with _opened(path) as root:
        kind = _text(root["name"])
        if kind not in (_LIKELIHOOD, _COVARIANCE):
            return None
        group = root["covariance"] if kind == _LIKELIHOOD else root
        points = _points(list(_leaves(group["observable"])), path, key, "covariance")
        values = _array(group["value"], (len(points), len(points)))
    return Matrix(str(path), f"lsstypes {kind}", values, "covariance", points)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as root:
            if "name" not in root:
                raise BisqError(
                    f"{path} is HDF5, but lsstypes did not write it. Save its arrays as .npz."
                )
            yield root
    except BisqError:
        raise
    except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise BisqError(f"{path} is cut off or damaged ({error}). Copy it again.") from None


def _text(dataset: Any) -> str:
    return str(dataset.asstr()[()])


def _array(dataset: Any, shape: tuple[int, ...] | None = None) -> Array:
    name = f"{dataset.file.filename}: {dataset.name}"
    if shape is None:
        require_within_limit(dataset.size, name)
    elif dataset.shape != shape:
        raise ValueError(f"{dataset.name} has the shape {dataset.shape}, not {shape}")
    elif dataset.size > MAX_POINTS**2:
        require_within_limit(max(shape), name)
    return numbers(dataset[()], name)


def _leaves(group: Any, labels: tuple[str, ...] = ()) -> Iterator[_Leaf]:
    kind = _text(group["name"])
    if kind in ("count2_correlation", "count2_jackknife_correlation"):
        raise BisqError(
            f"{group.file.filename} holds pair counts, not multipoles. Write what "
            "`project(ells=[0, 2, 4])` of lsstypes returns."
        )
    if "labels_values" in group:
        for label in np.ravel(group["labels_values"].asstr()[()]).tolist():
            yield from _leaves(group[label], (*labels, label))
        return
    values = _array(group["value"]).ravel()
    size = len(values)
    if kind not in _MULTIPOLE_LEAVES:
        yield _Leaf("", Points(np.full(size, FOREIGN), np.zeros(size), np.zeros((size, 2))), values)
        return
    ell = int(group["meta/ell"][()] if "meta/ell" in group else "".join(labels[-1:]))
    edges = _array(group["s_edges"], (size, 2))
    if not np.isfinite(edges).all():
        raise ValueError(f"{group.name}/s_edges is not finite")
    yield _Leaf(
        "/".join(labels[:-1]), Points(np.full(size, ell), edges.mean(axis=1), edges), values
    )


def _points(leaves: list[_Leaf], path: Path, key: str | None, option: str) -> Points:
    """The coordinates of every leaf, with all but one observable's marked as foreign."""
    names = list(dict.fromkeys(leaf.observable for leaf in leaves if leaf.points.ells))
    if not names:
        raise BisqError(f"{path} holds no multipoles of ξ(s). Give a file of correlation poles.")
    # A label with several parts, such as "correlation-LRG", answers to each of them.
    chosen = [name for name in names if name == key] or [
        name for name in names if not name or key in (None, *name.replace("/", "-").split("-"))
    ]
    if len(chosen) != 1:
        raise BisqError(f"{path} holds ξ for {', '.join(names)}. Choose one with `{option}_key`.")
    points = Points.join([leaf.points for leaf in leaves])
    taken = np.concatenate([[leaf.observable in chosen] * len(leaf.values) for leaf in leaves])
    return Points(np.where(taken, points.ell, FOREIGN), points.s, points.edges)


def _window(group: Any, path: Path, key: str | None, option: str) -> RawWindow:
    observed = _points(list(_leaves(group["observable"])), path, key, option)
    theory = Points.join([leaf.points for leaf in _leaves(group["theory"])])
    return RawWindow(
        str(path), _array(group["value"], (len(observed), len(theory))), observed, theory
    )
