"""The files of lsstypes (github.com/adematti/lsstypes), in which DESI publishes.

A file is a tree of labelled groups, in HDF5 or in folders of text. Its leaves, in the order of
their labels, make up the data vector. Shot noise is already taken out of their `value`.
"""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.points import MAX_POINTS, SCALE, Points, require_within_limit
from cobaya_bisq.measurement.text import as_numbers, refusing_damage

# Versions differ in where these names have underscores.
_LEAVES = {"count2correlationpole": "xi", "mesh2correlationpole": "xi", "mesh2spectrumpole": "pk"}
_ROLES = {"covariancematrix": "covariance", "windowmatrix": "window"}


class Tree(NamedTuple):
    """A file or folder. The `sample` of a point is the label of its observable."""

    name: str

    def read(self, role: str) -> Content | None:
        """Its "observable", "covariance" or "window", if it has one."""
        import h5py

        name, path = self.name, Path(self.name)
        with (
            refusing_damage(name),
            nullcontext(_Folder(path)) if path.is_dir() else h5py.File(path, locking=False) as root,
        ):
            if "name" not in root:
                raise BisqError(f"{name} is HDF5, but lsstypes did not write it. Save it as .npz.")
            is_likelihood = _kind(root) == "gaussianlikelihood"
            groups: Any = root if is_likelihood else {_ROLES.get(_kind(root), "observable"): root}
            if role not in groups:
                return None
            if role == "observable":
                return self._vector(groups[role])
            group = groups[role]
            points = self._vector(group["observable"]).points
            if role == "covariance":
                matrix = self._array(group, "value", (len(points), len(points)))
                return Content(name, "lsstypes", matrix, points, "covariance")
            theory = self._vector(group["theory"], is_theory=True).points
            matrix = self._array(group, "value", (len(points), len(theory)))
            return Content(name, "lsstypes", matrix, points, theory=theory)

    def _array(self, group: Any, key: str, shape: tuple[int, ...] | None = None) -> Array:
        dataset = group[key]
        if dataset.size > (MAX_POINTS if shape is None else MAX_POINTS**2):
            require_within_limit(max(dataset.shape) if shape else dataset.size, self.name)
        if shape not in (None, dataset.shape):
            raise ValueError(f"a `{key}` has the shape {dataset.shape}, not {shape}")
        return as_numbers(dataset[()], f"{self.name}: {key}")

    def _vector(self, group: Any, is_theory: bool = False) -> Content:
        return Content.join([*self._leaves(group, is_theory)])

    def _leaves(self, group: Any, is_theory: bool, *labels: str) -> Iterator[Content]:
        kind = _kind(group)
        if re.fullmatch("count2(jackknife)?correlation(wedges?)?", kind):
            raise BisqError(
                f"{self.name} holds {'wedges' if 'wedge' in kind else 'pair counts'}, not "
                "multipoles. Write what `project(ells=[0, 2, 4])` of the pair counts returns."
            )
        if "labels_values" in group:
            for label in _texts(group["labels_values"]):
                yield from self._leaves(group[label], is_theory, *labels, label)
            return
        values = self._array(group, "value").ravel()
        points = Points.of("", 0, values * np.nan)
        if observable := _LEAVES.get(kind):
            ell = int(group["meta/ell"][()] if "meta/ell" in group else labels[-1])
            if is_theory and observable == "pk":  # a window takes P(k) at points
                edges = np.repeat(self._array(group, "k", values.shape), 2).reshape(-1, 2)
            else:  # `s` and `k` are weighted means, which vary between files
                edges = self._array(group, f"{SCALE[observable]}_edges", (len(values), 2))
            if not np.isfinite(edges).all():
                raise ValueError(f"its bins in {SCALE[observable]} are not finite")
            points = Points.of(observable, ell, edges.mean(axis=1), edges, "/".join(labels[:-1]))
        yield Content(self.name, "lsstypes", values, points)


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
