"""What `bisq inspect` shows and writes: a summary, a figure and a starter YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, save_figure
from cobaya_bisq.measurement import Measurement, WindowMatrix, absolute
from cobaya_bisq.measurement.points import SCALE, SYMBOL, UNIT

# The usual ranges of a BAO fit. Files reach to scales that no linear model describes.
BAO_RANGES = {"xi": (50.0, 150.0), "pk": (0.02, 0.3)}


class PlotAxes(NamedTuple):
    """Values are drawn times this `power` of the scale. ELL in a label stands for the multipole."""

    power: int
    x: str
    y: str


AXES = {
    "xi": PlotAxes(2, r"$s$ [$h^{-1}$Mpc]", r"$s^2\xi_{ELL}(s)$ [$h^{-2}$Mpc$^2$]"),
    "pk": PlotAxes(1, r"$k$ [$h$ Mpc$^{-1}$]", r"$kP_{ELL}(k)$ [$h^{-2}$Mpc$^2$]"),
}


def describe(measurement: Measurement) -> str:
    lines = [*measurement.provenance.items()]
    for key, rows in measurement.points.statistics.items():
        points, unit = measurement.points[rows], UNIT[key.observable]
        widths = sorted({f"{width:.3g}" for width in np.diff(points.edges).ravel()}, key=float)
        width = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
        lines.append(("kept", f"{points.summary()}, {width} {unit} wide"))
        window = measurement.windows.get(key)
        if isinstance(window, WindowMatrix):
            ells, bins = np.unique(window.ell), np.unique(window.edges, axis=0)
            span = f"in {len(bins)} bins between {bins.min():g} and {bins.max():g} {unit}"
            lines.append(("window", f"from multipoles {', '.join(map(str, ells))} {span}"))
        elif window:
            names = ", ".join(f"Q_{ell}" for ell in window.ells)
            lines.append(("window", f"{names} from s = {window.s[0]:g} to {window.s[-1]:g} Mpc/h"))
        elif key.observable == "pk":
            lines.append(("window", "none, as for a periodic box"))
    lines.append(("values", str(len(measurement.values))))
    conditions = [
        np.linalg.cond(own) for own in (measurement.covariance, _correlation(measurement))
    ]
    lines.append(
        ("condition number", "{:.3g} ({:.3g} for the correlation matrix)".format(*conditions))
    )
    lines += [("mocks", str(measurement.n_mocks))] * bool(measurement.n_mocks)
    return "\n".join(f"{heading:<18} {text}" for heading, text in lines)


def _correlation(measurement: Measurement) -> Array:
    return measurement.covariance / np.outer(measurement.errors, measurement.errors)


def plot(measurement: Measurement, path: Path, mark: str) -> None:
    """Draw s²ξ and kP with their errors, beside the correlation matrix."""
    from matplotlib.figure import Figure

    count = len(measurement.observables)
    figure = Figure(figsize=(5 + 6 * count, 4.5), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix.lower().lstrip(".") not in formats:
        raise BisqError(f"--plot {path}: end the name in one of {', '.join(formats)}.")
    *panels, matrix = figure.subplots(1, count + 1, width_ratios=[1.3] * count + [1])
    labels, middles = [], []
    for (sample, observable, ell), rows in measurement.points.multipoles.items():
        curves, axes = panels[measurement.observables.index(observable)], AXES[observable]
        x = measurement.points.centre[rows]
        values, errors = (
            x**axes.power * own[rows] for own in (measurement.values, measurement.errors)
        )
        labels.append(f"{SYMBOL[observable]}{ell} {sample}".strip().replace("$", r"\$"))
        middles.append(rows.mean())
        curves.errorbar(x, values, errors, fmt="o", markersize=3, label=labels[-1])
        curves.set(xlabel=axes.x, ylabel=axes.y.replace("ELL", r"\ell"))
    for curves in panels:
        curves.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        curves.legend(frameon=False)
    image = matrix.imshow(_correlation(measurement), vmin=-1, vmax=1, cmap="RdBu_r", origin="lower")
    matrix.set_xticks(middles, labels)
    matrix.set_yticks(middles, labels)
    figure.colorbar(image, label="correlation coefficient")
    save_figure(figure, path, mark)


def starter_cuts(measurement: Measurement) -> dict[str, Any]:
    """Those of a BAO fit, within what the measurement holds."""
    points, cuts = measurement.points, {}
    ells = {}
    for observable in measurement.observables:
        own = points[points.observable == observable]
        held = [own.edges[rows] for rows in own.multipoles.values()]
        low, high = max(edges.min() for edges in held), min(edges.max() for edges in held)
        limits = np.clip(BAO_RANGES[observable], low, high).round(5).tolist()
        cuts[f"{SCALE[observable]}_range"] = limits
        ells[observable] = [
            ell
            for ell in (0, 2, 4)
            if len({k[0] for k in own.multipoles if k[2] == ell}) == len(own.statistics)
        ]
    first, *others = ells.values()
    return {"ells": ells if any(own != first for own in others) else first} | cuts


def starter_theory(
    measurement: Measurement, reconstructions: list[str] | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    samples = measurement.samples
    if not reconstructions or len(reconstructions) not in (1, len(samples)):
        raise BisqError(
            "The files do not say how the data were reconstructed, and the model depends on it. "
            "Give --reconstruction none, recsym or reciso, once or for each sample."
        )
    block = {"weights": "marginalised"} | {n: own for n, own in given.items() if own is not None}
    if "reciso" in reconstructions and measurement.ells != (0,) and "smoothing" not in block:
        raise BisqError("reciso needs its smoothing scale in Mpc/h. Give it, as in --smoothing 15.")
    if measurement.ells == (0,):
        block["model"] = "isotropic"
    if len(reconstructions) > 1:
        own = [{"reconstruction": kind} for kind in reconstructions]
        return block | {"samples": dict(zip(samples, own, strict=True))}
    block["reconstruction"] = reconstructions[0]
    return block | ({"samples": dict.fromkeys(samples)} if samples != [""] else {})


class _Dumper(yaml.SafeDumper):
    """Blocks for mappings and paths, one line for a list of numbers."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = all(len(str(item)) < 20 for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def starter(
    name: str, measurement: Measurement, theory: dict[str, Any], likelihood: dict[str, Any]
) -> dict[str, Any]:
    """A Cobaya input for these options of the theory and of a read."""
    first, *others = measurement.observables
    kind = "Joint" if others else first.capitalize()
    paths = ("data", "covariance", "window", "window_bins")
    block = {
        option: absolute(value) if option in paths else value
        for option, value in likelihood.items()
        if value is not None and (option != "observables" or kind == "Joint")
    }
    return {
        "theory": {"cobaya_bisq.BasisTheory": theory},
        "likelihood": {f"cobaya_bisq.{kind}Likelihood": block},
        "sampler": {"cobaya_bisq.ImportanceSampler": None},
        "output": f"chains/{name}",
    }


def write_starter(path: Path, info: Mapping[str, Any]) -> None:
    text = yaml.dump(info, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
