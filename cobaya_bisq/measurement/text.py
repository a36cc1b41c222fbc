"""From a text file to a Table, keeping the line of every row."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.checks import MAX_POINTS, require_within_limit
from cobaya_bisq.measurement.dialect import Dialect, last_rows, without_comment
from cobaya_bisq.measurement.parts import Indices
from cobaya_bisq.measurement.table import Table

_HEAD_CHARACTERS = 2**18
_BLOCK_CHARACTERS = 2**22
_FORTRAN = bytes.maketrans(b"dD", b"ee")


def read_text(path: Path, max_rows: int) -> Table:
    try:
        return _read(path, max_rows)
    except csv.Error as error:
        raise BisqError(f"{path}: a quotation mark is astray ({error}). Remove it.") from None


def _read(path: Path, max_rows: int) -> Table:
    blocks = _blocks(path)
    tail = next(blocks, "")
    if "\0" in tail:
        raise BisqError(
            f"{path} is not UTF-8 text, NumPy or HDF5. Unpack it if it is compressed; export it as "
            "text if it is FITS or a spreadsheet; save it as UTF-8 if it is UTF-16."
        )
    head = tail.removesuffix("\n").split("\n")
    dialect = Dialect.of(head)
    typical = dialect.typical(head)
    require_within_limit(typical.width - 1, str(path))
    start = dialect.first_row(head, typical)
    wordy = dialect.wordy_columns(head[start:], typical.width)
    if start is None or len(wordy) == typical.width:
        raise BisqError(f"{path} holds no rows of numbers. Is it empty, cut off, or another file?")

    parser = _Parser(str(path), dialect, typical.width, wordy, line=start + 1)
    parser.add_lines(head[start:])
    for block in blocks:
        if parser.count > max_rows:
            break
        parser.add_block(block)
        tail = block if len(block) > _HEAD_CHARACTERS else tail + block
    if parser.count > max_rows:
        raise BisqError(
            f"{path} has more than {max_rows:,} rows, which is over the limit of {MAX_POINTS:,} "
            "points in a data vector. Use wider bins, or save only those that you fit."
        )
    if not tail[-1].isspace() and _ends_inside_a_number(tail.split("\n")[1:], dialect):
        raise BisqError(
            f"{path}, line {parser.line - 1}: the file seems cut off in the middle of its last "
            "number. Copy it again or, if that number is whole, end the line with a line break."
        )
    preamble = [line for line in head[:start] if line.strip()]
    return Table(
        str(path),
        np.concatenate(parser.numbers, out=np.empty((parser.count, typical.width), order="F")),
        np.concatenate(parser.lines),
        preamble,
        "\n".join(preamble + parser.comments),
        parser.text,
        wordy,
    )


def _blocks(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        size = _HEAD_CHARACTERS
        while block := stream.read(size):
            yield block if block.endswith("\n") else block + stream.readline(_BLOCK_CHARACTERS)
            size = _BLOCK_CHARACTERS


@dataclass
class _Parser:
    name: str
    dialect: Dialect
    width: int
    wordy: frozenset[int]
    line: int
    count: int = 0
    numbers: list[Array] = field(default_factory=list)
    lines: list[Indices] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    text: dict[int, tuple[int, str]] = field(default_factory=dict)

    def add_block(self, block: str) -> None:
        """pandas reads long, clean stretches fast. It cannot say where a fault is."""
        import pandas as pd  # Slower to import than a survey's usual files are to read.

        raw = block.encode()
        raw = raw.translate(_FORTRAN) if b"D" in raw or b"d" in raw else raw
        count = int(np.count_nonzero(np.frombuffer(raw, np.uint8)[:-1] == ord("\n"))) + 1
        separator = r"\s+" if self.dialect.separator == " " else self.dialect.separator
        try:
            frame = pd.read_csv(
                io.BytesIO(raw),
                sep=separator,
                decimal="," if self.dialect.decimal_comma and separator != "," else ".",
                header=None,
                dtype={i: "category" if i in self.wordy else float for i in range(self.width)},
                na_filter=False,
            )
        except ValueError:
            frame = pd.DataFrame()
        if frame.shape != (count, self.width):
            self.add_lines(block.removesuffix("\n").split("\n"))
            return
        for index in self.wordy:
            frame[index] = math.nan
        self._keep(frame.to_numpy(), np.arange(self.line, self.line + count))
        self.line += count

    def add_lines(self, lines: list[str]) -> None:
        rows, places = [], []
        for number, line in enumerate(lines, self.line):
            if not (cells := self.dialect.split(line)):
                self.comments += [line] * ("#" in line)
                continue
            if len(cells) != self.width:
                raise BisqError(
                    f"{self.name}, line {number}: this row has {len(cells)} columns, but others "
                    f"have {self.width}. Is the file cut off or damaged? Repair the line, or start "
                    "it with # if it is no data."
                )
            try:
                rows.append([*map(float, cells)])
            except ValueError:
                rows.append([self._number(cell, number, i) for i, cell in enumerate(cells)])
            places.append(number)
        self._keep(np.reshape(rows, (len(rows), self.width)), np.array(places, np.intp))
        self.line += len(lines)

    def _number(self, cell: str, line: int, column: int) -> float:
        value = self.dialect.number(cell)
        if value is None and cell:
            self.text.setdefault(column, (line, cell))
        return math.nan if value is None else value

    def _keep(self, numbers: Array, lines: Indices) -> None:
        self.numbers.append(numbers)
        self.lines.append(lines)
        self.count += len(lines)


def _ends_inside_a_number(lines: list[str], dialect: Dialect) -> bool:
    """Whether the last number is a stump: 6.5e-05 cut to 6.5 still parses."""
    if not lines or without_comment(lines[-1]) != lines[-1] or not dialect.split(lines[-1]):
        return False
    stump = dialect.split(lines[-1])[-1].lstrip("+-")
    above = [dialect.split(row)[-1].lstrip("+-") for row in last_rows(lines[:-1], 100)]
    sizes = {cell: size for cell in above if (size := dialect.number(cell)) and size < math.inf}
    value = dialect.number(stump)
    if not stump:
        return bool(sizes) and all(above)
    if value is None or math.isnan(value) or not sizes:
        return False
    lengths = {len(cell) for cell in sizes}
    # Formats of varying length drop trailing zeros, so there a little shorter means nothing.
    is_short = len(stump) < min(lengths) - (0 if len(lengths) == 1 and len(sizes) > 4 else 3)
    lost_exponent = (
        bool(re.fullmatch(r"[1-9]([.,]\d*)?(e-\d)?", stump, re.I))
        and value > 30 * max([*sizes.values()][:5])
        and min(sizes.values()) < 1e-2
    )
    return is_short or lost_exponent
