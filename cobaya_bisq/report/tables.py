"""The table of constraints, as text, LaTeX and JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from cobaya_bisq.analysis.chain import Chain
from cobaya_bisq.analysis.summary import QUOTED, Constraint, SampleSummary
from cobaya_bisq.model.parameters import LABELS

Columns = Mapping[str, SampleSummary]

_LATEX = {char: "\\" + char for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def unit(base: str) -> str:
    return "Mpc/h" if base.startswith(("r_", "sigma")) else ""


def rounded(mean: float, std: float) -> str:
    """`mean ± std`, to two digits of the error."""
    digits = max(1 - math.floor(math.log10(std)), 0) if std > 0 else 2
    return f"{mean:.{digits}f} ± {std:.{digits}f}"


def cells(columns: Columns) -> dict[str, list[str]]:
    """For each parameter that any column has, its entry in each."""

    def cell(summary: SampleSummary, base: str) -> str:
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


def as_text(chains: Sequence[Chain], columns: Columns) -> str:
    lines = [f"{chain.prefix}: {chain.convergence}" for chain in chains]
    for name, summary in columns.items():
        lines += [f"{name}: {note}" for note in summary.notes]
    table = [["", *columns]]
    table += [[f"{b} [{unit(b)}]" if unit(b) else b, *row] for b, row in cells(columns).items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligned = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*lines, "", *aligned])


def as_latex(chains: Sequence[Chain], columns: Columns) -> str:
    rows = [["Parameter", *("{" + name.translate(str.maketrans(_LATEX)) + "}" for name in columns)]]
    for base, entries in cells(columns).items():
        label = f"${LABELS[base]}$" + r" [$h^{-1}$Mpc]" * bool(unit(base))
        rows.append([label, *(e.replace("±", r"$\pm$").replace("–", "--") for e in entries)])
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    if not all(chain.convergence.converged for chain in chains):
        body.append(rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{Not converged.}} \\")
    begin = r"\begin{tabular}{l" + "c" * len(columns) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def as_json(chains: Sequence[Chain], columns: Columns) -> dict[str, Any]:
    def record(summary: SampleSummary) -> dict[str, Any]:
        parts = {
            "detection": summary.detection,
            "goodness_of_fit": summary.goodness,
            "prior_of_r_lp": summary.prior,
        }
        return {
            "detected": summary.detected,
            "share_without_feature": summary.without_feature,
            "constraints": {base: c._asdict() for base, c in summary.constraints.items()},
            "truth": summary.truth,
            "warnings": summary.warnings,
            **{name: part and part._asdict() for name, part in parts.items()},
            "r_lp_by_weight_prior": {f"{w:g}": p._asdict() for w, p in summary.sensitivity.items()},
        }

    return {
        "convergence": {str(chain.prefix): chain.convergence._asdict() for chain in chains},
        "samples": {name: record(summary) for name, summary in columns.items()},
    }
