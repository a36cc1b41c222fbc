"""The table of constraints, as text and LaTeX: medians and 68% intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from cobaya_bisq.inference.parameters import PARAMETERS, QUOTED
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.summary import Constraint, Summary

if TYPE_CHECKING:
    from cobaya_bisq.result.result import Result

Summaries = Mapping[str, Summary]

LEGEND = "Medians and 68% intervals. * marks a value that is mostly its prior."
_LATEX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def rounded(centre: float, *errors: float) -> list[str]:
    """The numbers, to two digits of the smallest error."""
    smallest = min((error for error in errors if error > 0), default=0.1)
    digits = max(1 - math.floor(math.log10(smallest)), 0)
    return [f"{number:.{digits}f}" for number in (centre, *errors)]


def interval(constraint: Constraint, latex: bool = False) -> str:
    """With one error if the two sides are within a tenth of each other."""
    median = constraint.median
    below, above = median - constraint.lower_68, constraint.upper_68 - median
    if abs(above - below) <= 0.1 * constraint.width:
        return (r"${} \pm {}$" if latex else "{} ± {}").format(*rounded(median, constraint.width))
    return ("${}^{{+{}}}_{{-{}}}$" if latex else "{} +{} −{}").format(
        *rounded(median, above, below)
    )


def cells(columns: Summaries, latex: bool = False) -> dict[str, list[str]]:
    """For each parameter that any column may quote, its entry in each."""

    def cell(summary: Summary, base: str) -> str:
        if base not in summary.constraints:
            return "withheld" if base in summary.withheld else "--" if latex else "–"
        if PARAMETERS[base].owner == "geometry" and not summary.tracer.is_lead:
            return "shared"
        truth = f" (truth {summary.truth[base]:.4g})" if base in summary.truth else ""
        return (
            interval(summary.constraints[base], latex)
            + "*" * (base in summary.mostly_prior)
            + truth
        )

    return {
        base: [cell(summary, base) for summary in columns.values()]
        for base in QUOTED
        if any(base in summary.constraints for summary in columns.values())
    }


def sampling_notes(result: "Result") -> list[str]:
    """How the sampler did, and the problems of the whole result."""
    notes = [str(problem) for problem in result.general_problems]
    if result.convergence.converged:
        evidence = ""
        if result.log_evidence is not None and not notes:
            evidence = f" ln Z = {result.log_evidence:.3f} ± {result.log_evidence_error:.3f}."
        notes.insert(0, f"{result.convergence}{evidence}")
    return notes + model_notes(result)


def model_notes(result: "Result") -> list[str]:
    """How a table compares with other shapes, and the problems of a cosmology."""
    rivals = {"reference": "the reference template", "free": "the free shape"}
    notes = [
        f"The table against {rivals[name]}: Δχ² = {delta_chi2:+.1f}"
        + ("." if log_ratio is None else f", and ln of the Bayes factor is {log_ratio:+.1f}.")
        for name, (delta_chi2, log_ratio) in result.template_test.items()
    ]
    return notes + [str(problem) for problem in getattr(result.cosmology, "problems", ())]


def notes(results: Sequence["Result"], columns: Summaries) -> list[str]:
    lines = [f"{result.prefix}: {note}" for result in results for note in sampling_notes(result)]
    said = set()
    for name, summary in columns.items():
        # Samples that share a geometry have one detection.
        own = [(summary.tracer.shape, summary.tracer.geometry, note) for note in summary.notes]
        lines += [f"{name}: {key[-1]}" for key in own if key not in said]
        said.update(own)
    return lines


def as_frame(columns: Summaries) -> pd.DataFrame:
    rows = {base + _unit(base): row for base, row in cells(columns).items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=[*columns])


def cosmology_cells(results: Sequence["Result"], latex: bool = False) -> dict[str, dict[str, str]]:
    """For each result that has a cosmology, by its name, the entry of each parameter."""
    return {
        result.name: {
            f"${own.labels[name]}$" if latex else name + _unit(name): interval(constraint, latex)
            + "*" * (name in own.mostly_prior)
            for name, constraint in own.constraints.items()
        }
        for result in results
        if (own := result.cosmology) and own.constraints
    }


def cosmology_frame(results: Sequence["Result"], latex: bool = False) -> pd.DataFrame:
    return pd.DataFrame(cosmology_cells(results, latex)).fillna("--" if latex else "–")


def _unit(name: str) -> str:
    return f" [{PARAMETERS[name].unit}]" if name in PARAMETERS and PARAMETERS[name].unit else ""


def as_text(results: Sequence["Result"], columns: Summaries) -> str:
    frames = [own for own in (as_frame(columns), cosmology_frame(results)) if not own.empty]
    lines = notes(results, columns)
    for frame in frames:
        table = [["", *frame], *frame.itertuples(name=None)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
    return "\n".join(lines + [LEGEND] * bool(frames))


def as_latex(results: Sequence["Result"], columns: Summaries) -> str:
    """A table of the tracers, and one of the cosmologies."""
    general = [(result.name, each) for result in results for each in result.general_problems]
    tables = []
    if columns:
        rows = {
            f"${PARAMETERS[base].latex}$" + r" [$h^{-1}$Mpc]" * bool(PARAMETERS[base].unit): entries
            for base, entries in cells(columns, latex=True).items()
        }
        found = [(name, each) for name, summary in columns.items() for each in summary.problems]
        tables.append(_tabular([*columns], rows, general + found))
    if cosmologies := {result.name: result.cosmology for result in results if result.cosmology}:
        frame = cosmology_frame(results, latex=True)
        rows = {name: entries for name, *entries in frame.itertuples(name=None)}
        found = [(name, each) for name, own in cosmologies.items() for each in own.problems]
        tables.append(_tabular([*frame], rows, general + found))
    return "\n".join(tables)


def _tabular(
    names: list[str], rows: Mapping[str, list[str]], problems: list[tuple[str, Problem]]
) -> str:
    header = ["Parameter", *("{" + name.translate(_LATEX) + "}" for name in names)]
    head, *body = (
        " & ".join(row) + r" \\" for row in [header, *([name, *own] for name, own in rows.items())]
    )
    remarks = [
        f"{name}: {each.sentence.partition(':')[0].capitalize()}"
        + (", but quoted by request." if each.allowed else ".")
        for name, each in problems
    ]
    remarks += ["* Mostly its prior."] * any("*" in cell for own in rows.values() for cell in own)
    footer = [rf"\multicolumn{{{len(header)}}}{{l}}{{{r.translate(_LATEX)}}} \\" for r in remarks]
    begin = r"\begin{tabular}{l" + "c" * len(names) + "}"
    lines = [begin, r"\hline", head, r"\hline", *body, r"\hline", *footer, r"\end{tabular}", ""]
    return "\n".join(lines)
