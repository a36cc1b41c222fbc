"""A measurement of ξ's multipoles, checked and ready to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, atomic_path, load_arrays
from cobaya_bisq.measurement.checks import require_within_limit, valid_covariance

_SAVED = ("s", "edges", "ells", "values", "covariance", "mocks")


@dataclass(frozen=True, eq=False)
class Window:
    """The data's expectation is `matrix` times the theory, flat by multipole and then bin."""

    matrix: Array
    ells: tuple[int, ...]
    edges: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "ells", _multipoles(self.ells))
        _freeze(self, "edges", (None, 2))
        _freeze(self, "matrix", (None, len(self.ells) * len(self.edges)))
        _require_bins(self.edges.mean(axis=1), self.edges)


@dataclass(frozen=True, eq=False)
class Measurement:
    """Binned multipoles and their covariance. Separations are in Mpc/h.

    Attributes:
        s: the bin centres, which are the same for every multipole.
        edges: the lower and upper edge of each bin.
        ells: the multipoles.
        values: ξ, flat by multipole and then separation.
        covariance: that of `values`.
        mocks: one row like `values` for each mock, if the covariance was estimated from them.
        window: what turns binned theory into `values`, if the file holds one.
        provenance: how the files were read, as headings and sentences.
    """

    s: Array
    edges: Array
    ells: tuple[int, ...]
    values: Array
    covariance: Array = field(repr=False)
    mocks: Array | None = field(default=None, repr=False)
    window: Window | None = field(default=None, repr=False)
    provenance: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ells", _multipoles(self.ells))
        _freeze(self, "s", (None,))
        _freeze(self, "edges", (len(self.s), 2))
        _require_bins(self.s, self.edges)
        size = len(self.ells) * len(self.s)
        require_within_limit(size, "`values`")
        _freeze(self, "values", (size,))
        matrix = _array(self.covariance, "covariance", (size, size))
        origin = self.provenance.get("covariance", "`covariance`")
        symmetric = valid_covariance(matrix, origin, self.describe)
        symmetric.flags.writeable = False
        object.__setattr__(self, "covariance", symmetric)
        if self.mocks is not None:
            _freeze(self, "mocks", (None, size))
        if self.window is not None and len(self.window.matrix) != size:
            raise BisqError(
                f"`window` has {len(self.window.matrix)} rows. Give one for each of {size} values."
            )

    @classmethod
    def read(
        cls,
        data: Any,
        covariance: Any = None,
        ells: Sequence[int] | None = None,
        s_range: Sequence[float] | None = None,
        **options: Any,
    ) -> "Measurement":
        """Read files or arrays, match the covariance to the data, and cut both.

        docs/file-formats.md shows the layouts, and `ReadOptions` lists the options.
        """
        from cobaya_bisq.measurement.reading import read  # which imports this module

        return read(data, covariance, ells=ells, s_range=s_range, **options)

    def save(self, path: str | Path) -> None:
        """Write it whole. As a likelihood's `data`, its name must end in .measurement.npz."""
        arrays = {name: getattr(self, name) for name in _SAVED if getattr(self, name) is not None}
        if self.window is not None:
            arrays |= {f"window_{name}": value for name, value in vars(self.window).items()}
        with atomic_path(Path(path)) as scratch:
            np.savez(scratch, allow_pickle=False, version=1, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Measurement":
        """What `save` wrote."""
        try:
            arrays = load_arrays(Path(path))
            if arrays.pop("version") != 1:
                raise ValueError("its format is newer than this cobaya_bisq")
            parts = {n[7:]: arrays.pop(n) for n in list(arrays) if n.startswith("window_")}
            return cls(**arrays, window=Window(**parts) if parts else None)
        except UNREADABLE as error:
            raise BisqError(
                f"{path} is not a saved Measurement, or is damaged ({error})."
            ) from None

    @property
    def n_mocks(self) -> int | None:
        return None if self.mocks is None else len(self.mocks)

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    def describe(self, row: int) -> str:
        block, index = divmod(row, len(self.s))
        return f"ξ{self.ells[block]} at s = {self.s[index]:g}"


def _multipoles(ells: ArrayLike) -> tuple[int, ...]:
    listed = np.ravel(ells).tolist()
    if not listed or len(set(listed)) < len(listed) or not set(listed) <= set(range(100)):
        raise BisqError(f"`ells` is {listed}. List each multipole once, such as [0, 2].")
    return tuple(int(ell) for ell in listed)


def _array(value: ArrayLike, name: str, shape: tuple[int | None, ...]) -> Array:
    """None in `shape` stands for any length."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise BisqError(f"`{name}` must be an array of numbers: {error}") from None
    if (
        array.ndim != len(shape)
        or not array.size
        or any(wanted not in (None, got) for wanted, got in zip(shape, array.shape, strict=True))
    ):
        wanted = str(shape).replace("None", "n")
        raise BisqError(f"`{name}` has the wrong size: its shape is {array.shape}, not {wanted}.")
    return array


def _freeze(owner: object, name: str, shape: tuple[int | None, ...]) -> None:
    """Replace an attribute with a checked, read-only copy."""
    array = _array(getattr(owner, name), name, shape)
    for index in np.argwhere(~np.isfinite(array))[:1]:
        raise BisqError(f"`{name}` is not finite at {index.tolist()}. Repair it or leave it out.")
    array.flags.writeable = False
    object.__setattr__(owner, name, array)


def _require_bins(s: Array, edges: Array) -> None:
    low, high = edges.T
    if not (np.all((low >= 0) & (low < s) & (s < high)) and np.all(np.diff(s) > 0)):
        raise BisqError(
            "`s` and `edges` are not bins: centres must rise, each between its own lower and "
            "upper edge, and no edge may be negative."
        )
