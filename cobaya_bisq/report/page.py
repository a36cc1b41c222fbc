"""Writing a report: one self-contained HTML page, with its figures and tables beside it."""

import base64
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from cobaya.yaml import yaml_dump

from cobaya_bisq.analysis.diagnostics import CheckedSummary, summarise
from cobaya_bisq.checks.policy import EVIDENCE, Problem
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, claim, save_figure, write_text
from cobaya_bisq.parallel import progress
from cobaya_bisq.plugin.theory import BasisTheory
from cobaya_bisq.report import acoustic, figures
from cobaya_bisq.report.cosmology import cosmology_figure, distance_figure
from cobaya_bisq.result import tables
from cobaya_bisq.result.comparison import ModelComparison, comparisons
from cobaya_bisq.result.result import Result
from cobaya_bisq.spec.kinds import COBAYA_KEYS

_PACKAGES = ("cobaya_bisq", "cobaya", "getdist", "numpy", "scipy")
_FIGURES: dict[str, Callable[..., Any]] = {
    "triangle": figures.triangle_figure,
    "dilations": acoustic.dilation_figure,
    "feature": acoustic.feature_figure,
    "profile": acoustic.profile_figure,
    "correlation": figures.correlation_figure,
    "departure": figures.departure_figure,
    "fit": figures.fit_figure,
    "modes": figures.modes_figure,
    "cosmology": cosmology_figure,
    "distances": distance_figure,
}
_PLAIN = (str, int, float, list, tuple)


def write_report(
    results: figures.Results,
    output: Path | None = None,
    force: bool = False,
    rows: tables.Rows = None,
) -> str:
    """Write OUTPUT.html, .tex, .json and .FIGURE.pdf, and return the table as text.

    OUTPUT is by default the first result's prefix and `.report`, or `.comparison` for several.
    Without `force`, it replaces only an earlier report of the same results. `rows` chooses
    those of the table.
    """
    tables.require_rows(rows)
    results = figures.listed(results)
    tables.blinding_of(results)
    usual = results[0].prefix.file("report" if len(results) == 1 else "comparison")
    stem, suffixes = Prefix.of(output or usual), ["html", "tex", "json"]
    paths = {suffix: stem.file(suffix) for suffix in suffixes + [f"{n}.pdf" for n in _FIGURES]}
    mark = claim([*paths.values()], "report", [(result.prefix, "") for result in results], force)
    summaries = [summary for result in results for summary in summarise(result)]
    columns = dict(zip(tables.columns_of(results), summaries, strict=True))

    images, missing = {}, []
    for name in progress(_FIGURES, "drawing"):
        try:
            figure, png = _FIGURES[name](results), io.BytesIO()
        except BisqError as error:
            if not isinstance(error, figures.NothingToDraw):
                missing.append(f"There is no figure of the {name}. {error}")
            paths[f"{name}.pdf"].unlink(missing_ok=True)  # an earlier report's
            continue
        # Solve the layout once. While a figure has an engine, each save draws it twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 3})
        save_figure(figure, paths[f"{name}.pdf"], mark)
        images[name] = base64.b64encode(png.getvalue()).decode()

    write_text(paths["tex"], f"% {mark}\n{tables.as_latex(results, columns, rows)}")
    record = {"written_by": mark} | _as_json(results, columns)
    write_text(paths["json"], json.dumps(record, indent=2, allow_nan=False) + "\n")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").render(
        results=results,
        columns=columns,
        mark=mark,
        table=tables.of_tracers(columns, rows).frame,
        cosmology=tables.of_cosmologies(results).frame,
        model_notes=tables.model_notes,
        shapes=_shapes(results, columns),
        remarks=tables.remarks(results),
        shape_notes=tables.shape_notes(results),
        comparison_notes=tables.comparison_notes(results),
        missing=missing,
        legend=tables.LEGEND,
        rounded=tables.rounded,
        images=images,
        provenance=[_provenance(result) for result in results],
        versions={name: version(name) for name in _PACKAGES},
        bibtex=BasisTheory.get_bibtex(),
    )
    write_text(paths["html"], page)
    wrote = f"Wrote {stem}.html, .tex, .json and PDF figures."
    return "\n".join([tables.as_text(results, columns, rows), "", *missing, wrote])


def _shapes(results: Sequence[Result], columns: Mapping[str, CheckedSummary]) -> dict[str, Any]:
    """Each shape's tests and common errors."""
    factors = {summary.tracer: summary.log_bayes_factor for summary in columns.values()}
    by_shape = [
        [factors[result.summaries[prefix].tracer] for prefix in shape.samples]
        for result in results
        for shape in result.shapes.values()
    ]
    return {
        name: asdict(shape) | {"log_bayes_factor": next((f for f in each if f is not None), None)}
        for (name, shape), each in zip(tables.named_shapes(results).items(), by_shape, strict=True)
    }


def _as_json(results: Sequence[Result], columns: Mapping[str, CheckedSummary]) -> dict[str, Any]:
    def listed(problems: Sequence[Problem]) -> list[dict[str, Any]]:
        return [{"name": p.name, "sentence": p.sentence, "allowed": p.allowed} for p in problems]

    def record(summary: CheckedSummary) -> dict[str, Any]:
        parts = {
            "detection": summary.detection,
            "goodness_of_fit": summary.goodness,
            "prior_of_r_lp": summary.prior,
        }
        return {
            "z_eff": summary.tracer.options.z_eff,
            "correlation_of_DM_and_DH": summary.correlation,
            "detected": summary.detected,
            "share_without_feature": summary.without_feature,
            "constraints": {base: c._asdict() for base, c in summary.constraints.items()},
            "splits": {base: split._asdict() for base, split in summary.splits.items()},
            "truth": summary.truth,
            "shape_p_value": summary.shape_p_value,
            "log_bayes_factor_for_features": summary.log_bayes_factor,
            "mostly_prior": sorted(summary.mostly_prior),
            "problems": listed(summary.problems),
            **{name: part and part._asdict() for name, part in parts.items()},
            "r_lp_by_weight_prior": {f"{w:g}": p._asdict() for w, p in summary.sensitivity.items()},
        }

    def sampling(result: Result) -> dict[str, Any]:
        hidden = ["log_evidence", "log_evidence_error"] * result.policy.withholds(EVIDENCE)
        figures = {n: None if v == math.inf else v for n, v in asdict(result.convergence).items()}
        figures = {name: value for name, value in figures.items() if name not in hidden}
        return figures | {"problems": listed(result.policy.own)}

    return {
        "remarks": tables.remarks(results),
        "problems": [sentence for result in results for sentence in result.problems],
        "convergence": {str(result.prefix): sampling(result) for result in results},
        "cosmology": {
            str(result.prefix): {
                "constraints": {name: c._asdict() for name, c in cosmology.constraints.items()},
                "limits": {name: limit._asdict() for name, limit in cosmology.limits.items()},
                "notes": cosmology.notes,
                "splits": {name: split._asdict() for name, split in cosmology.splits.items()},
                "mostly_prior": sorted(cosmology.mostly_prior),
                "problems": listed(cosmology.problems),
            }
            for result in results
            if (cosmology := result.cosmology)
        },
        "best_chi2": {str(result.prefix): result.best_chi2 for result in results},
        "comparisons": [
            {"fit": str(results[i].prefix), "against": str(results[j].prefix)} | each._asdict()
            for (i, j), each in comparisons(results).items()
            if isinstance(each, ModelComparison)
        ],
        "tensions": {str(result.prefix): result.tensions for result in results},
        "table_against": {
            str(result.prefix): {
                name: test._asdict() for name, test in result.template_test.items()
            }
            for result in results
            if result.template_test
        },
        "shapes": _shapes(results, columns),
        "reliance": {str(result.prefix): result.reliance for result in results},
        "samples": {name: record(summary) for name, summary in columns.items()},
    }


def _provenance(result: Result) -> dict[str, Any]:
    spec = result.configuration

    def shown(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value if isinstance(value, _PLAIN) else type(value).__name__
        hidden = set(COBAYA_KEYS) - {"class", "version"}
        return {key: shown(v) for key, v in value.items() if v is not None and key not in hidden}

    settings: dict[str, Any] = {
        kind: {name: shown(block) for name, block in spec.info[kind].items()}
        for kind in ("theory", "likelihood")
    }
    settings["params"] = {
        name: {key: info[key] for key in ("prior", "value") if key in info}
        for name, info in spec.params.items()
        if "prior" in info or "value" in info
    }
    settings |= {"prior": spec.info.get("prior") or None, "sampler": result.sampler}
    return {"name": str(result.prefix), "files": spec.files, "settings": yaml_dump(settings)}
