"""The table of constraints, as text and LaTeX: medians and 68% intervals."""

import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cobaya_bisq.checks.goodness import together
from cobaya_bisq.checks.limits import Limit
from cobaya_bisq.checks.policy import EVIDENCE
from cobaya_bisq.checks.tension import NOTABLE
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import one_blinding
from cobaya_bisq.model.parameters import PARAMETERS, QUOTED
from cobaya_bisq.result.comparison import comparisons
from cobaya_bisq.result.cosmology import CosmologySummary
from cobaya_bisq.result.findings import Findings, Summary
from cobaya_bisq.result.sampled import Constraint
from cobaya_bisq.result.shapes import ShapeSummary

if TYPE_CHECKING:
    from pandas import DataFrame

Named = TypeVar("Named", bound=Findings)
Summaries = Mapping[str, Summary]
Rows = Sequence[str] | None  # of ROWS; None stands for all

_MOST_TENSIONS = 4  # that are listed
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


class Table(NamedTuple):
    """The titles of the columns, and each row's entries by its title."""

    header: list[str]
    body: dict[str, list[str]]

    @property
    def frame(self) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame.from_dict(self.body, orient="index", columns=self.header)

    @property
    def lines(self) -> list[str]:
        rows = [["", *self.header], *([title, *entries] for title, entries in self.body.items())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def latex(self, corner: str, remarks: list[str]) -> str:
        """Its titles and entries must be LaTeX already. The `remarks` are plain text."""
        every = [
            [corner, *self.header],
            *([title, *entries] for title, entries in self.body.items()),
        ]
        (head, *rows), count = (" & ".join(row) + r" \\" for row in every), len(self.header)
        footer = [rf"\multicolumn{{{count + 1}}}{{l}}{escaped(remark)} \\" for remark in remarks]
        begin, rule = r"\begin{tabular}{l" + "c" * count + "}", r"\hline"
        return "\n".join([begin, rule, head, rule, *rows, rule, *footer, r"\end{tabular}", ""])


def named(results: Sequence[Named]) -> dict[str, Named]:
    """Each under a name of its own, which says if it is blinded."""
    names = [result.name for result in results]
    if len(set(names)) < len(names):
        names = [str(result.prefix) for result in results]
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, 1)]
    blinding = blinding_of(results)
    return dict(zip([name + " [blinded]" * bool(blinding) for name in names], results, strict=True))


def blinding_of(results: Sequence[Findings]) -> str:
    tags = enumerate(result.configuration.blinding for result in results)
    return one_blinding({f"{results[n].prefix} (number {n + 1})": tag for n, tag in tags})


def remarks(results: Sequence[Findings]) -> list[str]:
    """What each table and export of these results must say."""
    return [f"{result.name}: {text}" for result in results for text in result.configuration.remarks]


def columns_of(results: Sequence[Findings]) -> dict[str, Summary]:
    """Each tracer of each result, under a name of its own."""
    return {
        name + f" ({prefix})" * bool(prefix): summary
        for name, result in named(results).items()
        for prefix, summary in result.summaries.items()
    }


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


def limit(found: Limit, constraint: Constraint, latex: bool = False) -> str:
    at_68, at_95 = (rounded(value, constraint.width)[0] for value in (found.at_68, found.at_95))
    form = r"${0} {1}$ (68\%), ${0} {2}$ (95\%)" if latex else "{0} {1} (68%), {0} {2} (95%)"
    return form.format(found.sign, at_68, at_95)


class StatisticRow(NamedTuple):
    """A row that is no parameter. Its `entry` is None where it has no value."""

    text: str
    latex: str
    entry: Callable[[Summary], str | None]


def _worst_mc_error(summary: Summary) -> str | None:
    errors = [c.mc_error / c.std for c in summary.constraints.values() if c.std]
    return f"{max(errors):.3f}" if errors else None


def _formatted(form: str, value: float | None) -> str | None:
    return None if value is None else form.format(value)


def _split_row(base: str, text: str, latex: str) -> StatisticRow:
    def entry(summary: Summary) -> str | None:
        if not (summary.tracer.is_lead and base in summary.splits):
            return None
        data, shape = (
            100 * part / summary.constraints[base].median for part in summary.splits[base]
        )
        return f"{data:.2f}, {shape:.2f}"

    return StatisticRow(f"{text}: data, shape [%]", rf"Error of ${latex}$: data, shape [\%]", entry)


STATISTICS = {
    "z_eff": StatisticRow(
        "z_eff", r"$z_\mathrm{eff}$", lambda s: _formatted("{:g}", s.tracer.options.z_eff)
    ),
    "correlation": StatisticRow(
        "corr(D_M, D_H)", r"$\rho(D_M, D_H)$", lambda s: _formatted("{:+.2f}", s.correlation)
    ),
    "split_r_lp": _split_row("r_lp", "error of r_lp", PARAMETERS["r_lp"].latex),
    "split_r_d": _split_row("r_d", "error of r_d", PARAMETERS["r_d"].latex),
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


def of_tracers(columns: Summaries, rows: Rows = None, latex: bool = False) -> Table:
    """With the rows for which any column has a value."""
    require_rows(rows)
    summaries, dash = columns.values(), "--" if latex else "–"

    def cell(summary: Summary, base: str) -> str:
        if base not in summary.constraints:
            return "withheld" if summary.policy.withholds(base) else dash
        if PARAMETERS[base].owner == "geometry" and not summary.tracer.is_lead:
            return "shared"
        truth = f" (truth {summary.truth[base]:.4g})" if base in summary.truth else ""
        return (
            interval(summary.constraints[base], latex)
            + "*" * (base in summary.mostly_prior)
            + truth
        )

    body = {}
    for name in (rows or ROWS) if any(summary.constraints for summary in summaries) else ():
        if row := STATISTICS.get(name):
            if any(entries := [row.entry(summary) for summary in summaries]):
                form = "${}$" if latex else "{}"
                body[row.latex if latex else row.text] = [
                    form.format(e) if e else dash for e in entries
                ]
        elif any(name in summary.constraints for summary in summaries):
            title = f"${PARAMETERS[name].latex}$" + r" [$h^{-1}$Mpc]" * bool(PARAMETERS[name].unit)
            body[title if latex else name + _unit(name)] = [cell(s, name) for s in summaries]
    return Table([*columns], body)


def sampling_notes(result: Findings) -> list[str]:
    """How the sampler did, and the problems of the whole result."""
    notes = [str(problem) for problem in result.policy.own]
    if result.convergence.converged:
        evidence = ""
        if result.log_evidence is not None and not result.policy.withholds(EVIDENCE):
            evidence = f" ln Z = {result.log_evidence:.3f} ± {result.log_evidence_error:.3f}."
        notes.insert(0, f"{result.convergence}{evidence}")
    return notes + model_notes(result)


def model_notes(result: Findings) -> list[str]:
    """The tensions, how a table compares with other shapes, and the problems of a cosmology."""
    rivals = {"reference": "the reference template", "free": "the free shape"}
    notes = [
        f"The table against {rivals[name]}: Δχ² = {delta_chi2:+.1f}"
        + ("." if log_ratio is None else f", and ln of the Bayes factor is {log_ratio:+.1f}.")
        for name, (delta_chi2, log_ratio) in result.template_test.items()
    ]
    if cosmology := result.cosmology:
        terms = "; ".join(f"{name}, {chi2:.2f}" for name, chi2 in result.best_chi2.items())
        notes += [
            f"The best {'row' if result.best.excess else 'fit'} has these χ²: {terms}."
        ] * bool(cosmology.constraints and terms)
        notes += [*cosmology.notes, *map(str, cosmology.problems)]
    return _tension_notes(result) + notes


def comparison_notes(results: Sequence[Findings]) -> list[str]:
    names = [*named(results)]
    return [
        f"{names[i]} against {names[j]}: {each}" for (i, j), each in comparisons(results).items()
    ]


def _tension_notes(result: Findings) -> list[str]:
    """Those that are notable. A cosmology always has its largest."""
    tensions, notes = result.tensions, []
    of_terms = [goodness for each in result.agreements for goodness in each.of_terms]
    if len(result.configuration.source_of) > 1:
        form = "All samples have χ² = {:.1f} for {:.1f} degrees of freedom (p = {:.2g})."
        notes.append(form.format(*together(of_terms)))
    names = [name for name, sigma in tensions.items() if sigma > NOTABLE][:_MOST_TENSIONS]
    if names := names or [*tensions][: result.configuration.has_cosmology]:
        listed = "; ".join(f"{name}, {tensions[name]:.1f}σ" for name in names)
        notes.append(f"The largest of {len(tensions)} tensions with the rest of the fit: {listed}.")
    return notes


def notes(results: Sequence[Findings], columns: Summaries) -> list[str]:
    lines = remarks(results)
    lines += [f"{result.prefix}: {note}" for result in results for note in sampling_notes(result)]
    said = set()
    for name, summary in columns.items():
        # Samples that share a geometry have one detection, and some problems name all they bear on.
        owner, shared = (summary.tracer.shape, summary.tracer.geometry), map(str, summary.shared)
        owners = dict.fromkeys(shared, name.removesuffix(f" ({summary.tracer.prefix})"))
        keys = [(owners.get(note, owner), note) for note in summary.notes]
        lines += [f"{owners.get(key[1], name)}: {key[1]}" for key in keys if key not in said]
        said.update(keys)
    return (
        lines
        + [f"{name}: {note}" for name, note in shape_notes(results)]
        + comparison_notes(results)
    )


def named_shapes(results: Sequence[Findings]) -> dict[str, ShapeSummary]:
    """Each shape of each result, under a name of its own."""
    return {
        name + f" ({prefix})" * bool(prefix): shape
        for name, result in named(results).items()
        for prefix, shape in result.shapes.items()
    }


def shape_notes(results: Sequence[Findings]) -> list[tuple[str, str]]:
    """Each with the name of its shape or result."""
    notes = [(name, note) for name, shape in named_shapes(results).items() for note in shape.notes]
    return notes + [(name, note) for name, r in named(results).items() for note in r.reliance]


def of_cosmologies(results: Sequence[Findings], latex: bool = False) -> Table:
    """With a column for each result that quotes a cosmology."""
    columns = {
        title: {
            f"${cosmology.labels[name]}$" if latex else name + _unit(name): (
                limit(cosmology.limits[name], constraint, latex)
                if name in cosmology.limits
                else interval(constraint, latex) + "*" * (name in cosmology.mostly_prior)
            )
            for name, constraint in cosmology.constraints.items()
        }
        for title, result in named(results).items()
        if (cosmology := result.cosmology) and cosmology.constraints
    }
    titles, dash = (
        [title for column in columns.values() for title in column],
        "--" if latex else "–",
    )
    return Table(
        [*columns], {t: [column.get(t, dash) for column in columns.values()] for t in titles}
    )


def _unit(name: str) -> str:
    row = PARAMETERS.get(name)
    return f" [{row.unit or row.note}]" if row and (row.unit or row.note) else ""


def paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def escaped(text: str) -> str:
    """For LaTeX. The braces keep a leading [ or * from the end of the row before."""
    return "{" + text.translate(_LATEX) + "}"


def as_text(results: Sequence[Findings], columns: Summaries, rows: Rows = None) -> str:
    both = [table for table in (of_tracers(columns, rows), of_cosmologies(results)) if table.body]
    lines = [line for table in both for line in ["", *table.lines]]
    return "\n".join(notes(results, columns) + lines + [LEGEND] * bool(both))


def as_latex(results: Sequence[Findings], columns: Summaries, rows: Rows = None) -> str:
    """A table of the tracers, and one of the cosmologies."""

    def with_remarks(table: Table, owners: Mapping[str, Any]) -> str:
        problems = [(result.name, problem) for result in results for problem in result.policy.own]
        problems += [
            (name, problem) for name, owner in owners.items() for problem in owner.problems
        ]
        footer = remarks(results) + [
            f"{name}: {problem.sentence.partition(':')[0].capitalize()}"
            + (", but quoted by request." if problem.allowed else ".")
            for name, problem in problems
        ]
        cosmologies = {
            n: owner for n, owner in owners.items() if isinstance(owner, CosmologySummary)
        }
        footer += [f"{name}: {note}" for name, owner in cosmologies.items() for note in owner.notes]
        has_star = any("*" in entry for entries in table.body.values() for entry in entries)
        table = table._replace(header=[*map(escaped, table.header)])
        return table.latex("Parameter", footer + ["* Mostly its prior."] * has_star)

    cosmologies = {name: r.cosmology for name, r in named(results).items() if r.cosmology}
    both = (of_tracers(columns, rows, True), columns), (of_cosmologies(results, True), cosmologies)
    return "\n".join(with_remarks(table, owners) for table, owners in both if owners)
