"""How a text file spells its rows, and where the first one stands."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import NamedTuple, Self

# A spreadsheet's #N/A or #DIV/0! is a damaged cell, not the start of a comment.
_COMMENT = re.compile(r'(?:^")?#(?!N/A|[A-Z/0]+[!?])')
_SPELLING = str.maketrans("dD−", "ee-")
_SAMPLE = 8


class Census(NamedTuple):
    width: int
    numbers: int
    words: int


@dataclass(frozen=True)
class Dialect:
    separator: str  # A space stands for any run of white space.
    decimal_comma: bool

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        """The dialect that makes the most numbers of the last lines, which are surely rows."""
        rows = last_rows(lines)
        text = "\n".join(rows)
        decimal_comma = not re.search(r"\d\.\d", text)

        def score(dialect: Self) -> tuple[int, int]:
            counts = [dialect.census(row) for row in rows]
            widths = {count.width for count in counts}
            return sum(count.numbers - count.words for count in counts), -len(widths)

        marks = [mark for mark in ";\t ," if mark in text or mark == " "]
        if "\t" in marks and all("\t\t" in row for row in rows):
            marks.remove("\t")  # These tabs align columns; they do not enclose empty cells.
        dialects = [cls(mark, decimal_comma) for mark in marks]
        return max(dialects, key=score) if len(dialects) > 1 else dialects[0]

    def split(self, line: str) -> list[str]:
        """The cells of a line: none for a comment or an empty row."""
        line = without_comment(line)
        if '"' in line:
            line = line.replace("\t", " ").strip() if self.separator == " " else line
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        elif self.separator == " ":
            return line.split()
        else:
            cells = line.split(self.separator)
        cells = [cell.strip() for cell in cells]
        return cells if any(cells) else []

    def number(self, cell: str) -> float | None:
        spelled = cell.translate(_SPELLING)
        try:
            return float(spelled.replace(",", ".") if self.decimal_comma else spelled)
        except ValueError:
            return None

    def census(self, line: str) -> Census:
        cells = self.split(line)
        numbers = sum(self.number(cell) is not None for cell in cells)
        return Census(len(cells), numbers, sum(map(bool, cells)) - numbers)

    def typical(self, lines: Sequence[str]) -> Census:
        return mode([self.census(row) for row in last_rows(lines)] or [Census(0, 0, 0)])

    def first_row(self, lines: Sequence[str], typical: Census) -> int | None:
        """Where titles and header end. A damaged first row must not pass for a title."""
        damaged = None
        for index, line in enumerate(lines):
            width, numbers, words = self.census(line)
            if numbers and (not words or (width, numbers) == typical[:2]):
                return index if damaged is None else damaged
            if numbers > words or (numbers and (width == typical.width or _starts_as_row(line))):
                damaged = index if damaged is None else damaged
            elif line.strip():
                damaged = None
        return damaged

    def wordy_columns(self, lines: Sequence[str], width: int) -> frozenset[int]:
        rows = [cells for cells in map(self.split, last_rows(lines)) if len(cells) == width]
        return frozenset(
            index for index in range(width) if not any(self._is_figure(row[index]) for row in rows)
        )

    def _is_figure(self, cell: str) -> bool:
        """A misspelt number is no label: a column of them must not be passed over."""
        return self.number(cell) is not None or bool(re.match(r"[-+−(.]*\d|\*{3}", cell))


def without_comment(line: str) -> str:
    return _COMMENT.split(line, maxsplit=1)[0] if "#" in line else line


def last_rows(lines: Sequence[str], count: int = _SAMPLE) -> list[str]:
    rows: list[str] = []
    for line in reversed(lines):
        if re.search(r"\d", row := without_comment(line)):
            rows.append(row)
        if len(rows) == count:
            break
    return rows


def _starts_as_row(line: str) -> bool:
    return bool(re.match(r"\s*\d+\.\d", line))
