"""How a result moves under other choices: the refits, their table and their whisker plot."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cobaya_bisq.analysis.variations import Variation, usual_variations
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.checks.goodness import Goodness
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, claim, save_figure, stamped, write_text
from cobaya_bisq.inference.holding import one_blinding
from cobaya_bisq.parallel import progress
from cobaya_bisq.report.figures import COLOURS, plain
from cobaya_bisq.result import tables
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.sampled import Constraint
from cobaya_bisq.spec import Spec, resolve
from cobaya_bisq.spec.typed import Input

BASELINE, _TOTAL = "baseline", "total"
LEGEND = "Medians and 68% intervals, with the shift from the baseline in the baseline's σ."
_OF_TOTAL = (
    "The total adds, in quadrature, the largest shift under each choice. It errs high, since "
    "other data move a result by chance too."
)


class Refit(NamedTuple):
    """What may be quoted, by the names of a chain's columns."""

    constraints: dict[str, Constraint]
    goodness: list[Goodness]
    problems: list[str]

    @classmethod
    def of(cls, result: Result) -> "Refit":
        summaries = result.summaries.values()
        quoted = {
            s.tracer.name(base): value for s in summaries for base, value in s.constraints.items()
        }
        quoted |= result.cosmology.constraints if result.cosmology else {}
        goodness = dict.fromkeys(summary.goodness for summary in summaries if summary.goodness)
        return cls(quoted, [*goodness], result.problems)

    @property
    def chi2(self) -> str:
        return "{:.1f} / {:.1f}".format(*np.sum([part[:2] for part in self.goodness], axis=0))


@dataclass(frozen=True, eq=False, repr=False)
class Robustness:
    """`refits` has the baseline first. `skipped` gives the cause for each that could not run.

    `choices` names the variations of each choice. `remarks` and `blinding` are the baseline's.
    """

    refits: dict[str, Refit]
    labels: dict[str, str]
    skipped: dict[str, str]
    choices: dict[str, list[str]]
    remarks: list[str]
    blinding: str

    def shift(self, variation: str, name: str) -> float | None:
        """Of the median, in the baseline's σ. None if either does not quote it."""
        base, value = (self.refits[n].constraints.get(name) for n in (BASELINE, variation))
        return (value.median - base.median) / base.width if base and value else None

    @cached_property
    def total(self) -> dict[str, float]:
        """Each quantity's systematic error, in its own unit: the largest shift under each choice,
        added in quadrature."""

        def largest(name: str, variations: list[str]) -> float:
            shifts = (self.shift(each, name) for each in variations if each in self.refits)
            return max((abs(shift or 0) for shift in shifts), default=0.0)

        return {
            name: self.refits[BASELINE].constraints[name].width
            * float(np.linalg.norm([largest(name, each) for each in self.choices.values()]))
            for name in self.labels
        }

    @property
    def left_out(self) -> list[str]:
        """The variations that the total lacks, because they withhold a quantity."""
        lacking = {v for v in self.refits for name in self.labels if self.shift(v, name) is None}
        return [name for name, refit in self.refits.items() if name in lacking and refit.problems]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each variation, and for each quantity its median, error and shift."""
        rows = {
            variation: {
                (name, field): number
                for name in self.labels
                for value in [refit.constraints.get(name)]
                for field, number in {
                    "median": value and value.median,
                    "error": value and value.width,
                    "shift": self.shift(variation, name),
                }.items()
            }
            for variation, refit in self.refits.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
        return table.rename_axis("BLINDED" if self.blinding else None)

    def figure(self) -> Figure:
        """A whisker for each variation, over the baseline's 68% band."""
        size = 2.4 + 2.1 * len(self.labels), 1 + 0.24 * len(self.refits)
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(self.labels), sharey=True, squeeze=False)[0]
        for axes, (name, label) in zip(panels, self.labels.items(), strict=True):
            base = self.refits[BASELINE].constraints[name]
            axes.axvspan(base.lower_68, base.upper_68, color="0.9")
            axes.axvline(base.median, color="0.5", lw=0.8)
            for row, refit in enumerate(self.refits.values()):
                if value := refit.constraints.get(name):
                    errors = [[value.median - value.lower_68], [value.upper_68 - value.median]]
                    colour = COLOURS[0] if row else "k"
                    axes.errorbar(value.median, row, xerr=errors, fmt="o", ms=4, color=colour)
                elif refit.problems:
                    axes.text(base.median, row, "withheld", ha="center", va="center", size=8)
            axes.set_xlabel(f"${label}$")
            axes.locator_params(axis="x", nbins=4)
        panels[0].set_yticks(range(len(self.refits)), [plain(name) for name in self.refits])
        panels[0].set_ylim(len(self.refits) - 0.4, -0.6)
        return stamped(figure, self.blinding)

    def write(self, output: str | os.PathLike[str], force: bool = False) -> list[Path]:
        """Write OUTPUT.txt, .tex, .json and .pdf. Without `force` it replaces only its own."""
        paths, mark = claim_files(Path(output), force)
        rows = {tables.escaped(name): self._cells(name, latex=True) for name in self.refits}
        rows["Total"] = self._totals(latex=True)
        heads = [*(f"${label}$" for label in self.labels.values()), r"$\chi^2$ / dof"]
        remarks = self.remarks + [
            f"{name}: {p.partition(':')[0]}"
            for name, refit in self.refits.items()
            for p in refit.problems
        ]
        record = {
            name: {
                "constraints": {n: value._asdict() for n, value in refit.constraints.items()},
                "shifts": {n: self.shift(name, n) for n in self.labels},
                "goodness_of_fit": [part._asdict() for part in refit.goodness],
                "problems": refit.problems,
            }
            for name, refit in self.refits.items()
        }
        whole = {"written_by": mark, "remarks": self.remarks, "variations": record}
        whole |= {"total": self.total, "total_lacks": self.left_out, "skipped": self.skipped}
        latex = tables.Table(heads, rows).latex("Variation", remarks)
        texts = f"# {mark}\n{self}\n", f"% {mark}\n{latex}", json.dumps(whole, indent=2) + "\n"
        for path, text in zip(paths, texts, strict=False):
            write_text(path, text)
        save_figure(self.figure(), paths[-1], mark)
        return paths

    def _cells(self, variation: str, latex: bool = False) -> list[str]:
        refit, cells = self.refits[variation], []
        for name in self.labels:
            if value := refit.constraints.get(name):
                form = r" (${:+.2f}\sigma$)" if latex else " ({:+.2f}σ)"
                shift = form.format(self.shift(variation, name)) * (variation != BASELINE)
                cells.append(tables.interval(value, latex) + shift)
            else:
                cells.append("withheld" if refit.problems else "--" if latex else "–")
        return [*cells, refit.chi2]

    def _totals(self, latex: bool = False) -> list[str]:
        form = r"$\pm {}$ (${:.2f}\sigma$)" if latex else "± {} ({:.2f}σ)"
        widths = {name: self.refits[BASELINE].constraints[name].width for name in self.labels}
        cells = [
            (tables.rounded(self.total[n], w)[0], self.total[n] / w) for n, w in widths.items()
        ]
        bound = (r"$\geq$ " if latex else "≥ ") * bool(self.left_out)
        return [*(bound + form.format(*cell) for cell in cells), ""]

    @property
    def _text(self) -> tables.Table:
        rows = {name: self._cells(name) for name in self.refits} | {_TOTAL: self._totals()}
        return tables.Table([*self.labels, "χ² / dof"], rows)

    @property
    def _notes(self) -> list[str]:
        notes = [f"{name}: {p}" for name, refit in self.refits.items() for p in refit.problems]
        skipped = [f"Skipped {name}: {why}" for name, why in self.skipped.items()]
        of_total = _OF_TOTAL
        if self.left_out:
            of_total = f"THE TOTAL IS ONLY A LOWER BOUND: it lacks {', '.join(self.left_out)}."
        return [*self.remarks, LEGEND, of_total, *notes, *skipped]

    def __repr__(self) -> str:
        return "\n".join([*self._text.lines, *self._notes])

    def _repr_html_(self) -> str:
        return self._text.frame.to_html() + tables.paragraphs(self._notes)


def claim_files(stem: Path, force: bool) -> tuple[list[Path], str]:
    paths = [Prefix.of(stem).file(suffix) for suffix in ("txt", "tex", "json", "pdf")]
    return paths, claim(paths, "robustness", [(stem, "")], force)


def robustness(
    info: Input | None = None,
    /,
    *,
    variations: Mapping[str, Variation] | None = None,
    usual: bool = True,
    quantities: list[str] | None = None,
    threshold: float = THRESHOLD,
    allow: tuple[str, ...] | list[str] = (),
    **options: Any,
) -> Robustness:
    """Fit as `fit` would, and again under the `usual` variations and your own.

    Each of `variations` has a name, and the options of `fit` that it changes. `quantities` are the
    columns of the table, by their names in a chain.
    """
    baseline = resolve(info, options)
    if not baseline.sources:
        raise BisqError("This input fits no multipoles, so it has no choices to vary.")
    yours = {str(name): variation for name, variation in (variations or {}).items()}
    if {BASELINE, _TOTAL} & {*yours} or not all(
        isinstance(variation, Mapping) for variation in yours.values()
    ):
        raise BisqError(
            "Give each variation a name other than baseline and total, and its options, as in "
            "`wide cuts: {s_range: [40, 160]}`."
        )
    # Yours are set up first, so that a mistake in one costs no time.
    checked = {}
    for name, variation in yours.items():
        try:
            checked[name] = baseline.replace(**variation)
            checked[name].require_batched()
            one_blinding({"the baseline": baseline.blinding, "it": checked[name].blinding})
        except BisqError as error:
            raise BisqError(f"The variation {name!r}: {error}") from None

    draw = partial(Result.draw, threshold=threshold, allow=allow)
    refits, skipped = {BASELINE: Refit.of(result := draw(baseline))}, {}
    names = _quantities(baseline, refits[BASELINE], quantities)
    by_choice = usual_variations(baseline) if usual else {}
    every = {name: variation for each in by_choice.values() for name, variation in each.items()}
    choices = {choice: [n for n in each if n not in yours] for choice, each in by_choice.items()}
    for name in progress([*every | yours], "refitting"):
        try:
            spec = checked.get(name) or baseline.replace(**every[name])
            if name in choices.get("cuts", ()) and _size(spec) == _size(baseline):
                raise BisqError("It keeps the same bins.")
            refits[name] = Refit.of(draw(spec))
        except BisqError as error:
            skipped[name] = str(error)
    choices |= {f"your {name}": [name] for name in yours}
    labels = {name: result.label(name) for name in names}
    return Robustness(refits, labels, skipped, choices, baseline.remarks, baseline.blinding)


def _size(spec: Spec) -> int:
    return sum(len(source.measurement.values) for source in spec.sources.values())


def _quantities(baseline: Spec, refit: Refit, quantities: list[str] | None) -> list[str]:
    quoted = refit.constraints
    rulers = {tracer.name(base) for tracer in baseline.tracers for base in ("r_d", "r_lp")}
    if refit.problems and rulers.isdisjoint(quoted):
        raise BisqError("\n".join(["The baseline may not be quoted.", *refit.problems]))
    if quantities is None and baseline.has_cosmology:
        own = baseline.own_parameters
        quantities = [name for name in ("Omega_m", "h", "w0", "wa", *own) if name in quoted]
    if not quantities:
        quantities = [
            name
            for tracer in baseline.tracers
            for base in (
                "r_lp",
                tracer.alpha if tracer.has(tracer.alpha) else "r_d",
                "alpha_ap",
                "f_sigma8",
            )
            if (name := tracer.name(base)) in quoted
        ]
    for name in [name for name in quantities if name not in quoted]:
        raise BisqError(f"The baseline quotes no {name}. Choose from: {', '.join(quoted)}.")
    return quantities
