"""The table of constraints, as text and LaTeX."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from cobaya_bisq.inference.parameters import PARAMETERS
from cobaya_bisq.result.summary import QUOTED, Constraint, Summary

if TYPE_CHECKING:
    from cobaya_bisq.result.result import Result

Columns = Mapping[str, Summary]

_LATEX = {char: "\\" + char for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def unit(base: str) -> str:
    return PARAMETERS[base].unit


def rounded(mean: float, std: float) -> str:
    """`mean ± std`, to two digits of the error."""
    digits = max(1 - math.floor(math.log10(std)), 0) if std > 0 else 2
    return f"{mean:.{digits}f} ± {std:.{digits}f}"


def cells(columns: Columns) -> dict[str, list[str]]:
    """For each parameter that any column has, its entry in each."""

    def cell(summary: Summary, base: str) -> str:
        constraint: Constraint | None = summary.constraints.get(base)
        if constraint is None:
            return "–"
        truth = f" (truth {summary.truth[base]:.4g})" if base in summary.truth else ""
        return rounded(constraint.mean, constraint.std) + truth

    return {
        base: [cell(summary, base) for summary in columns.values()]
        for base in QUOTED
        if any(base in summary.constraints for summary in columns.values())
    }


def notes(results: Sequence["Result"], columns: Columns) -> list[str]:
    lines = []
    for result in results:
        lines.append(f"{result.prefix}: {result.convergence}")
        if result.log_evidence is not None and result.log_evidence_error is not None:
            lines[-1] += f" ln Z = {result.log_evidence:.3f} ± {result.log_evidence_error:.3f}."
    return lines + [
        f"{name}: {note}" for name, summary in columns.items() for note in summary.notes
    ]


def as_frame(columns: Columns) -> pd.DataFrame:
    rows = {f"{b} [{unit(b)}]" if unit(b) else b: row for b, row in cells(columns).items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=[*columns])


def as_text(results: Sequence["Result"], columns: Columns) -> str:
    table = [["", *columns], *as_frame(columns).itertuples(name=None)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligned = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*notes(results, columns), "", *aligned])


def as_latex(results: Sequence["Result"], columns: Columns) -> str:
    rows = [["Parameter", *("{" + name.translate(str.maketrans(_LATEX)) + "}" for name in columns)]]
    for base, entries in cells(columns).items():
        label = f"${PARAMETERS[base].latex}$" + r" [$h^{-1}$Mpc]" * bool(unit(base))
        rows.append([label, *(e.replace("±", r"$\pm$").replace("–", "--") for e in entries)])
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    if not all(result.convergence.converged for result in results):
        body.append(rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{Not converged.}} \\")
    begin = r"\begin{tabular}{l" + "c" * len(columns) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
