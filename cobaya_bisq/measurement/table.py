"""Rows of numbers, from a text file or an array, with what stood above them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.parts import Indices

_LEAD_IN = re.compile(
    r'^([\s"]*[#%!/]+\s*)?((the )?(col(umn)?s?|fields|format)\s*(are:?|:|=))?', re.I
)
_BRACKETS = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])")
_PROSE = re.compile(r"(?<!\S)(and|of|the|for|from|with|vs|is|are|between)(?!\S)", re.I)
_TWO_WORDS = re.compile(r"\b(bin) (?=cent|mid)", re.I)


@dataclass(frozen=True)
class Table:
    """`numbers` is NaN where a cell is empty or holds text."""

    name: str
    numbers: Array
    lines: Indices | None = None
    preamble: Sequence[str] = ()
    comments: str = ""
    # The line and content of each column's first cell of text: a fault only if the column is used.
    text: Mapping[int, tuple[int, str]] = field(default_factory=dict)
    # Columns of labels, notes or nothing.
    wordy: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    @property
    def body(self) -> range:
        """The columns that are left without labels and notes at either side."""
        numeric = [index for index in range(self.width) if index not in self.wordy]
        return range(numeric[0], numeric[-1] + 1)

    def place(self, row: int) -> str:
        if self.lines is None:
            return f"{self.name}, row {row + 1}"
        return f"{self.name}, line {self.lines[row]}"

    def column(self, index: int) -> Array:
        return self.columns(range(index, index + 1))[:, 0]

    def columns(self, span: range) -> Array:
        for line, cell, index in sorted((*self.text[i], i) for i in self.text if i in span):
            raise BisqError(
                f"{self.name}, line {line}: {cell[:40]!r} in column {index + 1} is not a number. "
                "Write it like -1.5e-3 (or nan), or start the line with # if it is no data."
            )
        return self.numbers[:, span.start : span.stop]

    def coordinate(self, index: int) -> Array:
        """A column that says where a row belongs, and so cannot have gaps."""
        values = self.column(index)
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise BisqError(
                f"{self.place(row)}: column {index + 1} should say which bin the row is, but it is "
                "empty or not finite. Fill it in."
            )
        return values

    def whole_numbers(self, index: int) -> Indices:
        values = self.coordinate(index)
        for row in np.flatnonzero((values != values.round()) | (values < 0) | (values > 1e9))[:1]:
            raise BisqError(
                f"{self.place(row)}: column {index + 1} should hold an index or a multipole, "
                f"but {values[row]:g} is neither. Correct it."
            )
        return values.astype(np.intp)

    def headers(self) -> Iterator[list[str]]:
        """Each way to split each line above the rows into names, the nearest line first."""
        for line in reversed(self.preamble):
            plain = _LEAD_IN.sub("", unicodedata.normalize("NFKC", line))
            # A unit stays with its name, whatever separators it holds.
            plain = _BRACKETS.sub(lambda match: re.sub(r"[\s,;]", "", match[1]), plain)
            plain = _TWO_WORDS.sub(r"\1_", plain)
            splits = [plain.split(mark) for mark in ";\t,|" if mark in plain]
            if "\t\t" in plain.strip():
                splits.insert(0, re.split(r"\t+", plain.strip()))
            if not splits and not _PROSE.search(re.sub(r'"[^"]*"', "", plain)):
                splits = [re.findall(r'"[^"]*"|\S+', plain)]
            for split in splits:
                names = [name.strip().strip("\"'") for name in split]
                while names and not names[-1]:
                    names.pop()
                yield names + [""] * (self.width - len(names) if self._spare(len(names)) else 0)
            if "\t" in plain:
                yield plain.split()

    def _spare(self, first: int) -> bool:
        return all(index in self.wordy for index in range(first, self.width))

    def require_width(self, names: Sequence[str], origin: str, option: str) -> None:
        if len(names) != self.width and not (len(names) < self.width and self._spare(len(names))):
            raise BisqError(
                f"{self.place(0)}: the rows have {self.width} columns, but {origin} names "
                f"{len(names)} ({', '.join(names)}). Name each one in `{option}`, with `skip` for "
                "those to leave out."
            )
