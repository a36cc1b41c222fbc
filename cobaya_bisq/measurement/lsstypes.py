"""The files of lsstypes (github.com/adematti/lsstypes), in which DESI publishes.

A file is a tree of labelled groups, in HDF5 or in folders of text. Its leaves, in the order of
their labels, make up the data vector. Shot noise is already taken out of their `value`.
"""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.content import Content, answers_to
from cobaya_bisq.measurement.points import MAX_POINTS, SCALE, Points, require_within_limit
from cobaya_bisq.measurement.text import as_numbers, refusing_damage

# Versions differ in where these names have underscores.
_LEAVES = {"count2correlationpole": "xi", "mesh2correlationpole": "xi", "mesh2spectrumpole": "pk"}
_ROLES = {"covariancematrix": "covariance", "windowmatrix": "window"}
_ORDERS = ("ells", "wa_orders")  # labels of a multipole and its wide-angle order, not of a sample


class Tree(NamedTuple):
    """A file or folder. The `sample` of a point is the label of its observable."""

    name: str

    def read(self, role: str, key: str | None) -> Content | None:
        """Its "observable", "covariance" or "window", if it has one. Of several, `key`'s."""
        import h5py

        name, path = self.name, Path(self.name)
        with (
            refusing_damage(name),
            nullcontext(_Folder(path)) if path.is_dir() else h5py.File(path, locking=False) as root,
        ):
            if "name" not in root:
                raise BisqError(f"{name} is HDF5, but lsstypes did not write it. Save it as .npz.")
            try:
                groups = dict(_members(root, role))
                chosen = [label for label in groups if len(groups) == 1 or answers_to(label, key)]
                if groups and len(chosen) != 1:
                    raise BisqError(
                        f"{name} has more than one {role}: {', '.join(groups)}. Choose one with "
                        f"`{'covariance' if role == 'covariance' else 'data'}_key`."
                    )
                return self._content(groups[chosen[0]], role) if groups else None
            except BisqError:
                raise
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise BisqError(
                    f"{name} is not laid out like any {role} of lsstypes that is known here "
                    f"({error}). If lsstypes reads it, save its arrays with numpy.savez."
                ) from None

    def _content(self, group: Any, role: str) -> Content:
        if role == "observable":
            return self._vector(group)
        points = self._vector(group["observable"]).points
        if role == "covariance":
            matrix = self._array(group, "value", (len(points), len(points)))
            return Content(self.name, "lsstypes", matrix, points, "covariance")
        theory = self._vector(group["theory"], is_theory=True).points
        matrix = self._array(group, "value", (len(points), len(theory)))
        return Content(self.name, "lsstypes", matrix, points, theory=theory)

    def _array(self, group: Any, key: str, shape: tuple[int, ...] | None = None) -> Array:
        dataset = group[key]
        if dataset.size > (MAX_POINTS if shape is None else MAX_POINTS**2):
            require_within_limit(max(dataset.shape) if shape else dataset.size, self.name)
        if shape not in (None, dataset.shape):
            raise BisqError(
                f"{self.name} is damaged: a `{key}` has the shape {dataset.shape}, but its bins "
                f"make {shape}. Write it again."
            )
        return as_numbers(dataset[()], f"{self.name}: {key}")

    def _vector(self, group: Any, is_theory: bool = False) -> Content:
        return Content.join([*self._leaves(group, is_theory, (), {})])

    def _leaves(
        self, group: Any, is_theory: bool, labels: tuple[str, ...], orders: dict[str, str]
    ) -> Iterator[Content]:
        kind = _kind(group)
        if re.fullmatch("count[23](jackknife)?(correlation(wedges?)?)?", kind):
            raise BisqError(
                f"{self.name} holds {'wedges' if 'wedge' in kind else 'pair counts'}, not "
                "multipoles. Write what `project(ells=[0, 2, 4])` of the pair counts returns."
            )
        if "labels_values" not in group:
            yield self._leaf(group, is_theory, labels, orders)
            return
        # A branch's labels are joined by hyphens, which a tracer's name may hold too.
        names = "-".join(_texts(group["labels_names"])).split("-")
        pattern = "-".join(rf"(?P<{name}>\d+)" if name in _ORDERS else "(.*)" for name in names)
        for label in _texts(group["labels_values"]):
            own, numbers = [label], {}
            if match := re.fullmatch(pattern, label):
                own = [
                    part for n, part in zip(names, match.groups(), strict=True) if n not in _ORDERS
                ]
                numbers = match.groupdict()
            yield from self._leaves(group[label], is_theory, (*labels, *own), orders | numbers)

    def _leaf(
        self, group: Any, is_theory: bool, labels: tuple[str, ...], orders: dict[str, str]
    ) -> Content:
        first = _texts(group["values_names"])[0] if "values_names" in group else "value"
        values = self._array(group, "value" if "value" in group else first).ravel()
        observable = _LEAVES.get(_kind(group))
        if _kind(group) == "leafbase" and "ells" in orders:  # a multipole without a class
            observable = {"s": "xi", "k": "pk"}.get(" ".join(_texts(group["coords_names"])))
        if not observable:
            return Content(self.name, "lsstypes", values, Points.of("", 0, values * np.nan))
        ell = int(group["meta/ell"][()] if "meta/ell" in group else orders.get("ells", -1))
        if is_theory and ell < 0:
            raise ValueError("its theory does not say which multipoles it has")
        scale, edges = SCALE[observable], np.full((len(values), 2), np.nan)
        # `s` and `k` are weighted means, which vary between files. But a window takes P(k) at them.
        if f"{scale}_edges" in group and not (is_theory and observable == "pk"):
            edges = self._array(group, f"{scale}_edges", edges.shape)
            centre = edges.mean(axis=1)
        else:
            centre = self._array(group, scale, values.shape)
            edges = np.c_[centre, centre] if is_theory else edges
        if is_theory and not np.isfinite(edges).all():
            raise ValueError(f"its theory's bins in {scale} are not finite")
        if int(orders.get("wa_orders", 0)):
            centre = centre * np.nan
        sample = "/".join(label for label in labels if label != str(ell) or "ells" in orders)
        points = Points.of(observable, ell, centre, edges, sample)
        for counts in [name for name in ("nmodes", "RR0") if name in group]:
            points = replace(points, modes=self._array(group, counts, values.shape))
        return Content(self.name, "lsstypes", values, points)


def _members(group: Any, role: str, *labels: str) -> Iterator[tuple[str, Any]]:
    """The groups of this role, through any dictionaries and likelihoods, and their paths."""
    if (kind := _kind(group)) in ("dict", "gaussianlikelihood"):
        for key in [key for key in group if not hasattr(group[key], "shape")]:
            yield from _members(group[key], role, *labels, key)
    elif _ROLES.get(kind, "observable") == role:
        yield "/".join(labels), group


class _Folder:
    """The text form: a folder for each group, and a file for each array."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __contains__(self, key: str) -> bool:
        return (self._path / key).is_dir() or (self._path / f"{key}.txt").is_file()

    def __iter__(self) -> Iterator[str]:
        names = (path.name.removesuffix(".txt") for path in sorted(self._path.glob("[!.]*")))
        return filter(self.__contains__, names)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(f"{self._path / key} is missing")
        if (self._path / key).is_dir():
            return _Folder(self._path / key)
        with refusing_damage(str(path := self._path / f"{key}.txt")):
            dtype, shape, *cells = path.read_text("utf-8").splitlines()
            array = np.array(cells) if "U" in dtype else np.loadtxt(cells, dtype.split()[-1])
            return array.reshape([int(length) for length in re.findall(r"\d+", shape)])


def _texts(dataset: Any) -> list[str]:
    return np.ravel(dataset[()]).astype(str).tolist()


def _kind(group: Any) -> str:
    (name,) = _texts(group["name"])
    return name.replace("_", "")
