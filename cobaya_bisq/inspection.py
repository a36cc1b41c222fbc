"""What `bisq inspect` shows and writes: a summary, a figure and a starter YAML."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, save_figure
from cobaya_bisq.measurement import Measurement, ReadOptions, absolute

# The usual range of a BAO fit, in Mpc/h. Files reach to scales that no linear model describes.
_BAO_FIT_RANGE = (50.0, 150.0)


def describe(measurement: Measurement) -> str:
    s, edges = measurement.s, measurement.edges
    widths = sorted({f"{width:.3g}" for width in np.diff(edges).ravel()}, key=float)
    width = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
    lines = {
        **measurement.provenance,
        "multipoles kept": ", ".join(map(str, measurement.ells)),
        "bins kept": f"{len(s)}, {width} Mpc/h wide, centred on {s[0]:g} to {s[-1]:g} Mpc/h",
        "values": str(len(measurement.values)),
        "condition number": (
            f"{_condition_number(measurement.covariance):.3g} "
            f"({_condition_number(_correlation(measurement)):.3g} for the correlation matrix)"
        ),
    }
    if measurement.n_mocks:
        lines["mocks"] = str(measurement.n_mocks)
    if window := measurement.window:
        lines["window"] = (
            f"from multipoles {', '.join(map(str, window.ells))} in {len(window.edges)} bins "
            f"between {window.edges.min():g} and {window.edges.max():g} Mpc/h"
        )
    return "\n".join(f"{heading:<18} {text}" for heading, text in lines.items())


def _correlation(measurement: Measurement) -> Array:
    return measurement.covariance / np.outer(measurement.errors, measurement.errors)


def _condition_number(matrix: Array) -> float:
    eigenvalues = np.linalg.eigvalsh(matrix)
    return float(eigenvalues[-1] / eigenvalues[0])


def plot(measurement: Measurement, path: Path, mark: str) -> None:
    """Draw s²ξ with its errors beside the correlation matrix."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix.lower().lstrip(".") not in formats:
        raise BisqError(f"--plot {path}: end the name in one of {', '.join(formats)}.")
    curves, matrix = figure.subplots(1, 2, width_ratios=[1.3, 1])
    s, count = measurement.s, len(measurement.ells)
    labels = [rf"$\xi_{{{ell}}}$" for ell in measurement.ells]
    values, errors = (np.split(flat, count) for flat in (measurement.values, measurement.errors))
    for label, value, error in zip(labels, values, errors, strict=True):
        curves.errorbar(s, s**2 * value, s**2 * error, fmt="o", markersize=3, label=label)
    curves.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    curves.set(xlabel=r"$s$ [Mpc/$h$]", ylabel=r"$s^2\xi_\ell(s)$ [(Mpc/$h$)$^2$]")
    curves.legend(frameon=False)

    image = matrix.imshow(_correlation(measurement), vmin=-1, vmax=1, cmap="RdBu_r", origin="lower")
    middles = len(s) * (np.arange(count) + 0.5) - 0.5
    matrix.set_xticks(middles, labels)
    matrix.set_yticks(middles, labels)
    figure.colorbar(image, label="correlation coefficient")
    save_figure(figure, path, mark)


def starter_likelihood(
    whole: Measurement, data: Any, covariance: Any, options: ReadOptions, n_mocks: int | None
) -> dict[str, Any]:
    """The options of XiLikelihood, with the cuts of a BAO fit where the user gave none."""
    given = options.model_dump(mode="json", exclude_defaults=True)
    low, high = _BAO_FIT_RANGE
    held = round(float(whole.edges[0, 0]), 3), round(float(whole.edges[-1, 1]), 3)
    cuts: dict[str, Any] = {
        "ells": [ell for ell in whole.ells if ell in (0, 2, 4)],
        "s_range": [max(low, held[0]), min(high, held[1])],
    }
    # What is written must read, whatever the default cuts leave.
    Measurement.read(data, covariance, **(cuts | given))
    sources = {"data": absolute(data), "covariance": absolute(covariance)}
    return _without_none(sources | cuts | given | {"n_mocks": n_mocks})


def _without_none(block: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in block.items() if value is not None}


def starter_theory(
    ells: Sequence[int], reconstruction: str | None, smoothing: float | None
) -> dict[str, Any]:
    block: dict[str, Any] = {"basis": "default", "weights": "marginalised", "weight_prior": 3}
    if reconstruction is None:
        raise BisqError(
            "The files do not say how the data were reconstructed, and the model depends on it. "
            "Give --reconstruction none, recsym or reciso."
        )
    if list(ells) == [0]:
        return block | {"model": "isotropic", "reconstruction": reconstruction}
    if reconstruction != "reciso":
        return block | {"reconstruction": reconstruction}
    if smoothing is None or not 0 < smoothing < np.inf:
        raise BisqError("reciso needs its smoothing scale in Mpc/h. Give it, as in --smoothing 15.")
    return block | {"reconstruction": reconstruction, "smoothing": smoothing}


class _Dumper(yaml.SafeDumper):
    """Blocks for mappings and paths, one line for a list of numbers."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = all(len(str(item)) < 20 for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)


_Dumper.add_representer(list, _Dumper.represent_list)


def write_starter(path: Path, theory: dict[str, Any], likelihood: dict[str, Any]) -> None:
    if path.suffix not in (".yaml", ".yml"):
        raise BisqError(f"--yaml {path}: Cobaya needs a name that ends in .yaml or .yml.")
    info = {
        "theory": {"cobaya_bisq.BasisTheory": theory},
        "likelihood": {"cobaya_bisq.XiLikelihood": likelihood},
        "sampler": {"cobaya_bisq.ImportanceSampler": None},
        "output": f"chains/{path.stem}",
    }
    text = yaml.dump(info, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
