"""Tables, and how text becomes one: pandas parses it, once its separator and start are known."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import mode
from tokenize import TokenError
from typing import Any, NamedTuple, Self

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE
from cobaya_bisq.measurement.points import require_within_limit

_HEAD_BYTES = 2**18
# A spreadsheet's #N/A or #DIV/0! is a damaged cell, not the start of a comment.
_COMMENT = re.compile(rb'(?:^")?#(?!N/A|[A-Z/0]+[!?]).*', re.M)
_LEAD_IN = r'(?i)^([\s"]*[#%!/]+\s*)?((the )?(col(umn)?s?|fields|format)\s*(are:?|:|=))?'
_PROSE = r"(?i)(?<!\S)(and|of|the|for|from|with|vs|is|are|between)(?!\S)"
_decoded = partial(bytes.decode, errors="replace")


def as_numbers(source: Any, name: str) -> Array:
    try:
        array = source if isinstance(source, np.ndarray) else np.asarray(source)
        # An estimator leaves a small imaginary part in even multipoles, and all of an odd one.
        values = np.asarray(np.ma.filled(array.real.astype(float), np.nan))
    except (TypeError, ValueError) as error:
        raise BisqError(f"{name} must be a path or a regular array of numbers: {error}.") from None
    if not values.size:
        raise BisqError(f"{name} is empty. Give the numbers.")
    return values


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Turn what libraries raise on a bad file into a message that names it."""
    try:
        yield
    except BisqError:
        raise
    except PermissionError as error:
        raise BisqError(f"{name} cannot be read: {error.strerror}. Check the file.") from None
    except (*UNREADABLE, AttributeError, IndexError, MemoryError, SyntaxError, TokenError) as error:
        if "allow_pickle" not in str(error):
            raise BisqError(f"{name} is cut off or damaged ({error}). Copy it again.") from None
        raise BisqError(
            f"{name} holds pickled Python objects, which can run code and are never loaded. Save "
            "plain arrays with numpy.savez or, from pycorr or pypower, multipoles with save_txt."
        ) from None


@dataclass(frozen=True)
class Table:
    """The `numbers` of a text, NaN where a cell is empty or holds words; an array of any shape;
    or arrays with `names`, which `load` fetches by their index when they are asked for."""

    name: str
    numbers: Array = field(default_factory=lambda: np.empty(0))
    names: Sequence[str] = ()
    load: Callable[[int], Any] | None = None
    lines: Indices | None = None
    preamble: Sequence[str] = ()
    comments: str = ""
    # The columns of labels or of nothing; and for others, the row and text of a first bad cell.
    labels: Mapping[int, Any] = field(default_factory=dict)
    faults: Mapping[int, tuple[int, str]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    @property
    def body(self) -> range:
        """The columns that are left without labels and notes at either side."""
        numeric = [index for index in range(self.width) if index not in self.labels]
        return range(numeric[0], numeric[-1] + 1)

    @property
    def is_a_stack(self) -> bool:
        """Whether it is several tables that begin with the same bins."""
        array = self.numbers
        if array.ndim != 3 or len(array) < 2:
            return False
        first = array[:, :, 0] if array.shape[1] > array.shape[2] else array[:, 0]
        return bool(np.all(first == first[0]))

    def place(self, row: int) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.name}, {where}"

    def columns(self, span: range) -> Array:
        """Text is a fault only in a column that is used."""
        for row, cell, index in sorted((*self.faults[i], i) for i in self.faults if i in span):
            raise BisqError(
                f"{self.place(row)}: {cell[:40]!r} in column {index + 1} is not a number. "
                "Write it like -1.5e-3 (or nan), or start the line with # if it is no data."
            )
        return self.numbers[:, span.start : span.stop]

    def column(self, index: int) -> Array:
        if self.load:
            return as_numbers(self.load(index), f"{self.name}: {self.names[index]}")
        return self.columns(range(index, index + 1))[:, 0]

    def label_column(self, index: int) -> Any:
        """A column that may hold words."""
        if self.load:
            return np.asarray(self.load(index))
        return self.labels[index] if index in self.labels else self.column(index)

    def headers(self) -> Iterator[list[str]]:
        """Each way to split each line above the rows into names, the nearest line first."""
        for line in reversed(self.preamble):
            plain = re.sub(_LEAD_IN, "", unicodedata.normalize("NFKC", line))
            plain = re.sub(r"(\[-?[\d.]+), ?(?=-?[\d.]+])", r"\1:", plain)  # the edges of a wedge
            # A unit stays with its name, whatever separators it holds.
            plain = re.sub(r"\s*(\[.*?\]|\(.*?\))", lambda m: re.sub(r"[\s,;]", "", m[1]), plain)
            plain = re.sub(r"(?i)(?<=\bbin) (?=cent|mid)|(?<=/) | (?=/)", "", plain)
            splits = [re.split(mark, plain) for mark in (";", "\t+", "\t", ",", r"\|")]
            if re.search(r"\dw,\d", plain):  # BOSS's names of wedges hold commas and spaces
                splits = [re.split(r"(?<!sigma)[\s;]+|,(?!\d)", plain.strip(' \t"'))]
            if not re.search(_PROSE, re.sub(r'"[^"]*"', "", plain)):
                splits.append(re.findall(r'"[^"]*"|\S+', plain))
            for split in [split for split in splits if len(split) > 1]:
                names = [name.strip().strip("\"'") for name in split]
                while names and not names[-1]:
                    names.pop()
                yield names + [""] * (self.width - len(names)) * self.is_named_by(names)

    def is_named_by(self, names: Sequence[str]) -> bool:
        """Notes at the end need no name."""
        return self.body.stop <= len(names) <= self.width

    def named(self, names: Sequence[str], option: str, origin: str = "the header") -> Self:
        if not self.is_named_by(names):
            raise BisqError(
                f"{self.place(0)}: the rows have {self.width} columns, but {origin} names "
                f"{len(names)} ({', '.join(names)}). Name each one in `{option}`, with `skip` for "
                "those to leave out."
            )
        return replace(self, names=names)


class _Dialect(NamedTuple):
    separator: str  # a space stands for any run of white space
    decimal_comma: bool

    def cells(self, line: str) -> list[str]:
        line = " ".join(line.split()) if self.separator == " " else line
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    def number(self, cell: Any) -> float | None:
        text = unicodedata.normalize("NFKC", str(cell)).lower().replace("d", "e").replace("−", "-")
        text = text.replace(",", ".") if self.decimal_comma else text
        try:  # pypower writes complex numbers
            is_complex = "j" in text and re.search(r"[\d.nf]j\)?$", text)
            return complex(text).real if is_complex else float(text)
        except ValueError:
            return None

    def census(self, line: str) -> tuple[int, int, int]:
        """How many cells, numbers and words it has."""
        cells = self.cells(line)
        numbers = sum(self.number(cell) is not None for cell in cells)
        return len(cells), numbers, sum(map(bool, cells)) - numbers


def _dialect_of(rows: Sequence[str]) -> tuple[_Dialect, tuple[int, ...]]:
    """That which makes the most numbers of these rows, and its census of a typical one."""
    text = "".join(rows)
    marks = [mark for mark in ";\t ," if mark in text + " "]
    if all("\t\t" in row for row in rows):  # these tabs align columns, and enclose no cells
        marks.remove("\t")
    dialects = [_Dialect(mark, not re.search(r"\d\.\d", text)) for mark in marks]
    censuses = {dialect: [*map(dialect.census, rows)] for dialect in dialects}
    best = max(dialects, key=lambda dialect: sum(2 * n - w for _, n, w in censuses[dialect]))
    return best, mode(censuses[best])


def read_text(content: bytes, name: str, most_rows: int) -> Table:
    """It stops soon after `most_rows`, for the caller to refuse."""
    if b"\0" in content[:_HEAD_BYTES]:
        raise BisqError(
            f"{name} is not UTF-8 text, NumPy or HDF5. Export it as text if it is FITS or a "
            "spreadsheet, and save it as UTF-8 if it is UTF-16."
        )
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        table = _read(content, name, most_rows)
    except csv.Error as error:
        raise BisqError(f"{name}: a quotation mark is astray ({error}). Remove it.") from None
    if table is None or len(table.labels) == table.width:
        raise BisqError(f"{name} holds no rows of numbers. Is it empty, cut off, or another file?")
    return table


def _read(content: bytes, name: str, most_rows: int) -> Table | None:
    head = content[: max(content.find(b"\n", _HEAD_BYTES), 0) or None].split(b"\n")
    lines = [_decoded(_COMMENT.sub(b"", line) if b"#" in line else line) for line in head]
    sample = [line[:_HEAD_BYTES] for line in lines[-2000:] if re.search(r"\d", line)][-8:]
    if not sample:
        return None
    dialect, typical = _dialect_of(sample)
    if (start := _first_row(lines, dialect, typical)) is None:
        return None
    offset = sum(map(len, head[:start])) + start
    remarks = _COMMENT.findall(content, offset) if content.find(b"#", offset) >= 0 else []
    preamble = [_decoded(line) for line in head[:start] if line.strip()]
    comments = "\n".join([*preamble, *map(_decoded, remarks[:99])])
    if remarks:
        content, offset = _COMMENT.sub(b"", content[offset:]), 0
    last = _decoded(content[-_HEAD_BYTES:]).split("\n")
    if not any(line.strip() for line in lines[start + 1 :]) and len(head[start]) > 100:
        # One long row is read as one column.
        content, offset = "\n".join([*filter(None, dialect.cells(lines[start])), ""]).encode(), 0
        width = 1
    else:
        width = max(len(dialect.cells(row)) for row in [*lines[start : start + 9], *last[1:][-3:]])
    require_within_limit(width - 1, name)
    table = _parse(name, content, offset, start + 1, dialect, width, 2 * most_rows)
    if not content[-1:].isspace() and _ends_inside_a_number(last[-100:], dialect):
        raise BisqError(
            f"{table.place(-1)}: the file seems cut off in the middle of its last number. Copy it "
            "again or, if that number is whole, end the line with a line break."
        )
    return replace(table, preamble=preamble, comments=comments)


def _first_row(lines: Sequence[str], dialect: _Dialect, typical: tuple[int, ...]) -> int | None:
    """Where titles and header end. A damaged first row must not pass for a title."""
    start = None
    for index, line in enumerate(lines):
        width, numbers, words = census = dialect.census(line[:_HEAD_BYTES])
        if numbers > words or (numbers and (width == typical[0] or re.match(r"\s*\d+\.\d", line))):
            start = index if start is None else start
        elif words:
            start = None
        if numbers and census == typical:
            return index if start is None else start
    return start


def _parse(
    name: str, content: bytes, offset: int, start: int, dialect: _Dialect, width: int, most: int
) -> Table:
    """No more than `most` rows, from the byte `offset`, which begins the line `start`."""
    stream, is_spaced = io.BytesIO(content), dialect.separator == " "
    stream.seek(offset)
    # NumPy reads a block of numbers. Labels, gaps and faults take pandas, a third of a first fit.
    count = content.count(b"\n", offset, -1) + 1
    if width > 2 and count <= most:  # a narrower table may begin with its number of rows
        with suppress(ValueError):
            numbers = np.loadtxt(stream, delimiter=dialect.separator.strip(" ") or None, ndmin=2)
            if numbers.shape == (count, width) and np.isfinite(numbers).all():
                return Table(name, numbers, lines=start + np.arange(count))

    import pandas as pd

    def ragged(line: int, count: Any, usual: int) -> BisqError:
        return BisqError(
            f"{name}, line {line}: this row has {count} columns, but others have {usual}. Is the "
            "file cut off or damaged? Repair the line, or start it with # if it is no data."
        )

    stream.seek(offset)
    try:
        frame = pd.read_csv(
            stream,
            sep=r"\s+" if is_spaced else dialect.separator,
            names=range(width),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            encoding_errors="replace",
            nrows=most,
        )
    except pd.errors.ParserError as error:
        if not (match := re.search(r"line (\d+), saw (\d+)", str(error))):
            raise csv.Error(error) from None
        raise ragged(start + int(match[1]) - 1, match[2], width) from None
    counts = frame.notna().to_numpy().sum(axis=1)
    rows = np.flatnonzero(counts)
    if not is_spaced and counts[rows].min() < width:  # an empty cell and a missing one look alike
        texts = content[offset:].split(b"\n")
        counts = np.array([text.count(dialect.separator.encode()) + 1 for text in texts])
    counts = counts[rows].clip(max=width)
    stated = dialect.cells(_decoded(content[offset : offset + 40]).split("\n")[0])
    if _is_a_count([cell for cell in stated if cell], len(rows) - 1, int(counts[-1])):
        rows, counts = rows[1:], counts[1:]
    usual = int(np.bincount(counts).argmax())
    is_triangle = len(rows) > 3 and set(np.diff(counts)) in ({1}, {-1}) and counts.min() == 1
    for row in np.flatnonzero((counts != usual) & (not is_triangle))[:1]:
        raise ragged(start + rows[row], counts[row], usual)

    numbers, labels, faults = np.empty((len(rows), counts.max()), order="F"), {}, {}
    for index in range(counts.max()):
        cells = frame[index].to_numpy()[rows]
        if cells.dtype.kind in "fi" and not np.isnan(cells).all():
            numbers[:, index] = cells
            continue
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        values = [dialect.number(cell) for cell in distinct]
        numbers[:, index] = np.array(values, float)[codes]
        for row in np.flatnonzero(np.array([value is None for value in values])[codes])[:1]:
            faults[index] = int(row), str(cells[row])
        # A misspelt number is no label: a column of them must not be passed over.
        if not any(re.match(r"[-+−(.]*\d|\*{3}|nan$", c) for c in distinct if isinstance(c, str)):
            labels[index] = cells
    if is_triangle and counts[0] > 1:  # each row starts on the diagonal
        numbers = np.array([np.roll(row, shift) for shift, row in enumerate(numbers)])
    return Table(name, numbers, lines=start + rows, labels=labels, faults=faults)


def _is_a_count(cells: list[str], rows: int, width: int) -> bool:
    """Whether a first line gives the number of rows, of bins, or the side of a matrix."""
    if not (0 < len(cells) <= 2 and all(cell.isdecimal() for cell in cells) and int(cells[0]) > 1):
        return False
    count = int(cells[0])
    is_shape = len(cells) == 1 or int(cells[1]) in (width, count)
    return is_shape and rows in (count, 2 * count, 3 * count, count**2, count * (count + 1) // 2)


def _ends_inside_a_number(lines: list[str], dialect: _Dialect) -> bool:
    """Whether the last number is a stump: 6.5e-05 cut to 6.5 still parses."""
    *above, stump = [(dialect.cells(line) or [""])[-1].lstrip("+-") for line in lines]
    sizes = {cell: size for cell in above[1:] if (size := dialect.number(cell)) and size < np.inf}
    value, lengths = dialect.number(stump), {len(cell) for cell in sizes}
    if not sizes or value is None or np.isnan(value) or lines[-1][-1].isspace():
        return not stump and len(sizes) > 4 and all(above) and bool(re.search(r"\d", lines[-1]))
    # Formats of varying length drop trailing zeros, so there a little shorter means nothing.
    is_short = len(stump) < min(lengths) - (0 if len(lengths) == 1 and len(sizes) > 4 else 3)
    is_mantissa = bool(re.fullmatch(r"[1-9]([.,]\d*)?(e-\d)?", stump, re.I))
    is_large = value > 30 * max([*sizes.values()][-5:]) and min(sizes.values()) < 1e-2
    return is_short or (is_mantissa and is_large)
