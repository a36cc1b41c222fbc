"""Writing a report: one self-contained HTML page, with its figures and tables beside it."""

import base64
import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from cobaya.yaml import yaml_dump

from cobaya_bisq.analysis.chain import Chain
from cobaya_bisq.analysis.summary import summarise
from cobaya_bisq.basis import Basis
from cobaya_bisq.files import atomic_path
from cobaya_bisq.report import figures, tables
from cobaya_bisq.theory import BasisTheory

_PACKAGES = ("cobaya_bisq", "cobaya", "getdist", "numpy", "scipy")


def write_report(chains: figures.Chains, output: Path | None = None) -> str:
    """Write OUTPUT.html, .tex, .json and .FIGURE.pdf, and return the table as text.

    OUTPUT is by default the first chain's prefix and `.report`, or `.comparison` for several.
    """
    chains = [chains] if isinstance(chains, Chain) else list(chains)
    stem = output or chains[0].beside("report" if len(chains) == 1 else "comparison")
    summaries = [summary for chain in chains for summary in summarise(chain)]
    every = figures.series_of(chains)
    columns = {series.name: summary for series, summary in zip(every, summaries, strict=True)}

    def write(suffix: str, content: str | bytes) -> None:
        with atomic_path(stem.with_name(f"{stem.name}.{suffix}")) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)

    makers = {"triangle": figures.triangle_figure, "correlation": figures.correlation_figure}
    if any(series.theory.posterior for series in every):
        makers |= {"fit": figures.fit_figure, "modes": figures.modes_figure}
    images = {}
    for name, make in makers.items():
        figure, pdf, png = make(chains), io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=130)
        figure.set_layout_engine("none")  # the layout is solved, and solving it is the slow part
        figure.savefig(pdf, format="pdf")
        write(f"{name}.pdf", pdf.getvalue())
        images[name] = base64.b64encode(png.getvalue()).decode()

    write("tex", tables.as_latex(chains, columns))
    write("json", json.dumps(tables.as_json(chains, columns), indent=2, allow_nan=False) + "\n")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").render(
        chains=chains,
        columns=columns,
        cells=tables.cells(columns),
        unit=tables.unit,
        rounded=tables.rounded,
        images=images,
        provenance=[_provenance(chain) for chain in chains],
        versions={name: version(name) for name in _PACKAGES},
        bibtex=BasisTheory.get_bibtex(),
    )
    write("html", page)
    return f"{tables.as_text(chains, columns)}\n\nWrote {stem}.html, .tex, .json and PDF figures."


def _provenance(chain: Chain) -> dict[str, Any]:
    files: dict[Path, str] = {}
    for theory, _ in chain.samples:
        files[Basis.locate(theory.bao.options.basis)] = (theory.checksums or [""])[0]
    for likelihood in chain.likelihoods:
        files |= zip(likelihood.inputs.files, likelihood.inputs.checksums, strict=True)
    bookkeeping = ("params", "record", "checksums", "input_params", "output_params", "speed")
    settings: dict[str, Any] = {
        kind: {
            name: {k: v for k, v in block.items() if v is not None and k not in bookkeeping}
            for name, block in chain.info[kind].items()
        }
        for kind in ("theory", "likelihood")
    }
    settings["params"] = {
        name: {key: info[key] for key in ("prior", "value") if key in info}
        for name, info in chain.info["params"].items()
        if "prior" in info or "value" in info
    }
    return {"name": str(chain.prefix), "files": files, "settings": yaml_dump(settings)}
