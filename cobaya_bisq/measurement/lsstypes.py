"""The files of lsstypes (github.com/adematti/lsstypes), in which DESI publishes.

A file is a tree of labelled groups, in HDF5 or in folders of text. Its leaves, in the order of
their labels, make up the data vector. Shot noise is already taken out of their `value`.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE
from cobaya_bisq.measurement.points import MAX_POINTS, SCALE, Points, require_within_limit
from cobaya_bisq.measurement.sources import numbers

# Versions differ in where these names have underscores.
_LEAVES = {"count2correlationpole": "xi", "mesh2correlationpole": "xi", "mesh2spectrumpole": "pk"}
_GROUPS = {"covariance": "covariancematrix", "window": "windowmatrix"}


class LsstypesObject(NamedTuple):
    """A vector, or a matrix with a row for each point. A window also has `theory` for its columns.

    The `sample` of a point is the label of its observable.
    """

    points: Points
    values: Array
    theory: Points | None = None


def read_lsstypes(path: Path, *wanted: str) -> dict[str, LsstypesObject]:
    """Those of "observable", "covariance" and "window" that are wanted and that the file holds."""
    import h5py

    try:
        with ExitStack() as stack:
            root: Any = _Folder(path)
            if not path.is_dir():
                root = stack.enter_context(h5py.File(path, "r", locking=False))
            if "name" not in root:
                raise BisqError(f"{path} is HDF5, but lsstypes did not write it. Save it as .npz.")
            role = next((role for role in _GROUPS if _GROUPS[role] == _kind(root)), "observable")
            groups = root if _kind(root) == "gaussianlikelihood" else {role: root}
            return {role: _content(groups[role], role, path) for role in wanted if role in groups}
    except BisqError:
        raise
    except (*UNREADABLE, AttributeError, IndexError) as error:
        raise BisqError(f"{path} is cut off or damaged ({error}). Copy it again.") from None


class _Folder:
    """The text form: a folder for each group, and a file for each array."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __contains__(self, key: str) -> bool:
        return (self._path / key).is_dir() or (self._path / f"{key}.txt").is_file()

    def __getitem__(self, key: str) -> Any:
        if (self._path / key).is_dir():
            return _Folder(self._path / key)
        dtype, shape, *cells = (self._path / f"{key}.txt").read_text("utf-8").splitlines()
        array = np.array(cells) if "U" in dtype else np.loadtxt(cells, dtype.split()[-1])
        return array.reshape([int(length) for length in re.findall(r"\d+", shape)])


def _texts(dataset: Any) -> list[str]:
    return np.ravel(dataset[()]).astype(str).tolist()


def _kind(group: Any) -> str:
    (name,) = _texts(group["name"])
    return name.replace("_", "")


def _array(group: Any, key: str, path: Path, shape: tuple[int, ...] | None = None) -> Array:
    dataset = group[key]
    if dataset.size > (MAX_POINTS if shape is None else MAX_POINTS**2):
        require_within_limit(max(dataset.shape) if shape else dataset.size, str(path))
    if shape not in (None, dataset.shape):
        raise ValueError(f"a `{key}` has the shape {dataset.shape}, not {shape}")
    return numbers(dataset[()], f"{path}: {key}")


def _content(group: Any, role: str, path: Path) -> LsstypesObject:
    if role == "observable":
        return _vector(group, path)
    points = _vector(group["observable"], path).points
    theory = _vector(group["theory"], path, is_theory=True).points if role == "window" else None
    return LsstypesObject(
        points, _array(group, "value", path, (len(points), len(theory or points))), theory
    )


def _vector(group: Any, path: Path, is_theory: bool = False) -> LsstypesObject:
    leaves = list(_leaves(group, path, is_theory))
    values = np.concatenate([leaf.values for leaf in leaves])
    return LsstypesObject(Points.join([leaf.points for leaf in leaves]), values)


def _leaves(group: Any, path: Path, is_theory: bool, *labels: str) -> Iterator[LsstypesObject]:
    kind = _kind(group)
    if re.fullmatch("count2(jackknife)?correlation(wedges?)?", kind):
        raise BisqError(
            f"{path} holds {'wedges' if 'wedge' in kind else 'pair counts'}, not multipoles. Write "
            "what `project(ells=[0, 2, 4])` of the pair counts returns."
        )
    if "labels_values" in group:
        for label in _texts(group["labels_values"]):
            yield from _leaves(group[label], path, is_theory, *labels, label)
        return
    values = _array(group, "value", path).ravel()
    if kind not in _LEAVES:
        yield LsstypesObject(Points.of("", 0, values * np.nan), values)
        return
    observable, scale = _LEAVES[kind], SCALE[_LEAVES[kind]]
    ell = int(group["meta/ell"][()] if "meta/ell" in group else labels[-1])
    if is_theory and observable == "pk":  # a window takes P(k) at points
        edges = np.repeat(_array(group, "k", path, values.shape), 2).reshape(-1, 2)
    else:  # `s` and `k` are weighted means, which vary between files
        edges = _array(group, f"{scale}_edges", path, (len(values), 2))
    if not np.isfinite(edges).all():
        raise ValueError(f"its bins in {scale} are not finite")
    yield LsstypesObject(
        Points.of(observable, ell, edges.mean(axis=1), edges, "/".join(labels[:-1])), values
    )
