"""The table of constraints, as text and LaTeX: medians and 68% intervals."""

import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.parameters import PARAMETERS, QUOTED
from cobaya_bisq.result.summary import Constraint, Summary

if TYPE_CHECKING:
    from cobaya_bisq.result.result import Result

Summaries = Mapping[str, Summary]
Rows = Sequence[str] | None  # of ROWS; None stands for all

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
        **{"σ": r"$\sigma$", "ℓ": r"$\ell$", "−": "$-$"},
    }
)


def named(results: Sequence["Result"]) -> dict[str, "Result"]:
    """Each under a name of its own."""
    names = [result.name for result in results]
    if len(set(names)) < len(names):
        names = [str(result.prefix) for result in results]
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, 1)]
    return dict(zip(names, results, strict=True))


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


class StatisticRow(NamedTuple):
    """A row that is no parameter. Its `entry` is None where it has no value."""

    text: str
    latex: str
    entry: Callable[[Summary], str | None]


def _worst_mc_error(summary: Summary) -> str | None:
    errors = [own.mc_error / own.std for own in summary.constraints.values() if own.std]
    return f"{max(errors):.3f}" if errors else None


def _formatted(form: str, value: float | None) -> str | None:
    return None if value is None else form.format(value)


STATISTICS = {
    "z_eff": StatisticRow(
        "z_eff", r"$z_\mathrm{eff}$", lambda s: _formatted("{:g}", s.tracer.options.z_eff)
    ),
    "correlation": StatisticRow(
        "corr(D_M, D_H)", r"$\rho(D_M, D_H)$", lambda s: _formatted("{:+.2f}", s.correlation)
    ),
    "chi2": StatisticRow(
        "χ² / dof",
        r"$\chi^2$ / dof",
        lambda s: "{:.1f} / {:.1f}".format(*s.goodness) if s.goodness else None,
    ),
    "significance": StatisticRow(
        "detection [σ]", r"Detection [$\sigma$]", lambda s: _formatted("{:.1f}", s.significance)
    ),
    "mc_error": StatisticRow(
        "Monte Carlo error [σ]", r"Monte Carlo error [$\sigma$]", _worst_mc_error
    ),
}
ROWS = ("z_eff", *QUOTED, *(name for name in STATISTICS if name != "z_eff"))


def require_rows(rows: Rows) -> None:
    for name in [name for name in rows or () if name not in ROWS]:
        raise BisqError(f"The table has no row {name}. Choose from: {', '.join(ROWS)}.")


def cells(columns: Summaries, rows: Rows = None, latex: bool = False) -> dict[str, list[str]]:
    """For each row that any column has a value for, by its title, its entry in each."""
    require_rows(rows)
    summaries, dash = columns.values(), "--" if latex else "–"

    def cell(summary: Summary, base: str) -> str:
        if base not in summary.constraints:
            return "withheld" if base in summary.withheld else dash
        if PARAMETERS[base].owner == "geometry" and not summary.tracer.is_lead:
            return "shared"
        truth = f" (truth {summary.truth[base]:.4g})" if base in summary.truth else ""
        return (
            interval(summary.constraints[base], latex)
            + "*" * (base in summary.mostly_prior)
            + truth
        )

    found = {}
    for name in (rows or ROWS) if any(summary.constraints for summary in summaries) else ():
        if row := STATISTICS.get(name):
            if any(entries := [row.entry(summary) for summary in summaries]):
                form = "${}$" if latex else "{}"
                found[row.latex if latex else row.text] = [
                    form.format(e) if e else dash for e in entries
                ]
        elif any(name in summary.constraints for summary in summaries):
            title = f"${PARAMETERS[name].latex}$" + r" [$h^{-1}$Mpc]" * bool(PARAMETERS[name].unit)
            found[title if latex else name + _unit(name)] = [cell(s, name) for s in summaries]
    return found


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


def as_frame(columns: Summaries, rows: Rows = None) -> pd.DataFrame:
    return pd.DataFrame.from_dict(cells(columns, rows), orient="index", columns=[*columns])


def cosmology_cells(results: Sequence["Result"], latex: bool = False) -> dict[str, dict[str, str]]:
    """For each result that has a cosmology, by its name, the entry of each parameter."""
    return {
        title: {
            f"${own.labels[name]}$" if latex else name + _unit(name): interval(constraint, latex)
            + "*" * (name in own.mostly_prior)
            for name, constraint in own.constraints.items()
        }
        for title, result in named(results).items()
        if (own := result.cosmology) and own.constraints
    }


def cosmology_frame(results: Sequence["Result"], latex: bool = False) -> pd.DataFrame:
    return pd.DataFrame(cosmology_cells(results, latex)).fillna("--" if latex else "–")


def _unit(name: str) -> str:
    return f" [{PARAMETERS[name].unit}]" if name in PARAMETERS and PARAMETERS[name].unit else ""


def aligned(frame: pd.DataFrame) -> list[str]:
    table = [["", *frame], *frame.itertuples(name=None)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def escaped(text: str) -> str:
    """For LaTeX. The braces keep a leading [ or * from the end of the row before."""
    return "{" + text.translate(_LATEX) + "}"


def as_text(results: Sequence["Result"], columns: Summaries, rows: Rows = None) -> str:
    frames = [own for own in (as_frame(columns, rows), cosmology_frame(results)) if not own.empty]
    lines = [line for frame in frames for line in ["", *aligned(frame)]]
    return "\n".join(notes(results, columns) + lines + [LEGEND] * bool(frames))


def as_latex(results: Sequence["Result"], columns: Summaries, rows: Rows = None) -> str:
    """A table of the tracers, and one of the cosmologies."""

    def table(
        names: Iterable[str], body: Mapping[str, list[str]], owners: Mapping[str, Any]
    ) -> str:
        found = [(result.name, each) for result in results for each in result.general_problems]
        found += [(name, each) for name, own in owners.items() for each in own.problems]
        remarks = [
            f"{name}: {each.sentence.partition(':')[0].capitalize()}"
            + (", but quoted by request." if each.allowed else ".")
            for name, each in found
        ]
        remarks += ["* Mostly its prior."] * any(
            "*" in cell for own in body.values() for cell in own
        )
        return tabular(["Parameter", *map(escaped, names)], body, remarks)

    tables = [table(columns, cells(columns, rows, latex=True), columns)] if columns else []
    if cosmologies := {
        name: own.cosmology for name, own in named(results).items() if own.cosmology
    }:
        frame = cosmology_frame(results, latex=True)
        body = {name: entries for name, *entries in frame.itertuples(name=None)}
        tables.append(table(frame, body, cosmologies))
    return "\n".join(tables)


def tabular(header: list[str], body: Mapping[str, list[str]], remarks: list[str]) -> str:
    """The `header` and the `body` are LaTeX already, and the `remarks` are plain text."""
    head, *rows = (
        " & ".join(row) + r" \\" for row in [header, *([name, *own] for name, own in body.items())]
    )
    footer = [rf"\multicolumn{{{len(header)}}}{{l}}{escaped(each)} \\" for each in remarks]
    begin = r"\begin{tabular}{l" + "c" * (len(header) - 1) + "}"
    lines = [begin, r"\hline", head, r"\hline", *rows, r"\hline", *footer, r"\end{tabular}", ""]
    return "\n".join(lines)
