"""What `bisq inspect` shows and writes: a summary, a figure and a starter YAML."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import blinded, save_figure, stamped, write_text
from cobaya_bisq.measurement import Measurement, WindowMatrix, WindowMultipoles, absolute
from cobaya_bisq.observables import OBSERVABLES, USUAL
from cobaya_bisq.spec import resolve
from cobaya_bisq.spec.kinds import SAMPLER, THEORY
from cobaya_bisq.spec.sources import MEASUREMENT, PATHS, entry_of
from cobaya_bisq.spec.typed import Block, from_options, observables_in


def reads_of(given: Block) -> dict[str, Block]:
    """The options of one read, or of one for each sample that has a covariance of its own."""
    data, covariance = given["data"], given.get("covariance")
    if not isinstance(data, Mapping) or data.keys() <= OBSERVABLES.keys():
        return {"": given}
    # Sets of mocks are paired, and so give the samples' joint covariance.
    if isinstance(covariance, Mapping | None):
        with suppress(BisqError):
            read(given, is_for_fit=True)
            return {"": given}
        return {n: _own({key: entry_of(value, n) for key, value in given.items()}) for n in data}
    return {"": given}


def _own(options: Block) -> Block:
    """One sample's options, without those of an observable that only other samples hold."""
    names = () if "observables" in options else observables_in({}, options)
    for lacking in [(), *(OBSERVABLES[name].own_options for name in names)] if names[1:] else ():
        with suppress(BisqError):
            read(own := {key: options[key] for key in options if key not in lacking}, True)
            return own
    return options


def read(options: Block, is_for_fit: bool = False) -> Measurement:
    """A starter is cut to the range of a BAO fit, so faults outside that do not matter to it."""
    if str(options["data"]).endswith(MEASUREMENT):
        cuts = {
            name: value for name, value in options.items() if name not in ("data", "observables")
        }
        return Measurement.load(options["data"]).cut(**cuts)
    if (names := observables_in({}, options)) != (USUAL.name,):
        options = {"observables": names or None} | options
    try:
        return Measurement.read(**options)
    except BisqError:
        if not is_for_fit:
            raise
        for tried in [names] if "observables" in options else [(name,) for name in OBSERVABLES]:
            ranges = {
                OBSERVABLES[name].range_option: OBSERVABLES[name].usual_range for name in tried
            }
            with suppress(BisqError):
                return Measurement.read(**ranges | options)
        raise


def describe(measurement: Measurement) -> str:
    lines = [*measurement.provenance.items()]
    for key, rows in measurement.points.statistics.items():
        observable = OBSERVABLES[key.observable]
        points, unit = measurement.points[rows], observable.unit
        widths = sorted({f"{width:.3g}" for width in np.diff(points.edges).ravel()}, key=float)
        width = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
        lines.append(("kept", f"{points.summary()}, {width} {unit} wide"))
        window = measurement.windows.get(key)
        if isinstance(window, WindowMatrix):
            ells, bins = np.unique(window.ell), np.unique(window.edges, axis=0)
            span = f"in {len(bins)} bins between {bins.min():g} and {bins.max():g} {unit}"
            lines.append(("window", f"from multipoles {', '.join(map(str, ells))} {span}"))
        elif isinstance(window, WindowMultipoles):
            names = ", ".join(f"Q_{ell}" for ell in window.ells)
            lines.append(("window", f"{names} from s = {window.s[0]:g} to {window.s[-1]:g} Mpc/h"))
        elif observable.without_window and measurement.lacks_window:
            lines.append(("window", "not stated; a fit needs one, or `box` for a periodic box"))
        elif observable.without_window:
            lines.append(("window", observable.without_window))
    lines.append(("values", str(len(measurement.values))))
    conditions = [
        np.linalg.cond(matrix) for matrix in (measurement.covariance, _correlation(measurement))
    ]
    lines.append(
        ("condition number", "{:.3g} ({:.3g} for the correlation matrix)".format(*conditions))
    )
    lines += [("mocks", str(measurement.n_mocks))] * bool(measurement.n_mocks)
    lines += [("note", blinded(measurement.blinding))] * bool(measurement.blinding)
    return "\n".join(f"{heading:<18} {text}" for heading, text in lines)


def _correlation(measurement: Measurement) -> Array:
    return measurement.covariance / np.outer(measurement.errors, measurement.errors)


def plot(measurements: Mapping[str, Measurement], path: Path, mark: str) -> None:
    """Draw each measurement with its errors, beside its correlation matrix."""
    from matplotlib.figure import Figure

    most = max(len(measurement.observables) for measurement in measurements.values())
    figure = Figure(figsize=(5 + 6 * most, 4.5 * len(measurements)), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix.lower().lstrip(".") not in formats:
        raise BisqError(f"--plot {path}: end the name in one of {', '.join(formats)}.")
    rows = figure.subfigures(len(measurements), squeeze=False)[:, 0]
    for row, (name, measurement) in zip(rows, measurements.items(), strict=True):
        _draw(row, measurement.of_sample(name) if name else measurement)
    save_figure(stamped(figure, max(m.blinding for m in measurements.values())), path, mark)


def _draw(figure: Any, measurement: Measurement) -> None:
    count = len(measurement.observables)
    *panels, matrix = figure.subplots(1, count + 1, width_ratios=[1.3] * count + [1])
    labels, middles = [], []
    for (_, name, _), rows in measurement.points.multipoles.items():
        curves, observable = panels[measurement.observables.index(name)], OBSERVABLES[name]
        x = measurement.points.centre[rows]
        values, errors = x**observable.plotted_power * [
            measurement.values[rows],
            measurement.errors[rows],
        ]
        labels.append(measurement.points.name(rows[0]).replace("$", r"\$"))
        middles.append(rows.mean())
        curves.errorbar(x, values, errors, fmt="o", markersize=3, label=labels[-1])
        curves.set(
            xlabel=observable.x_label, ylabel=observable.y_label.format(ell=r"\ell", delta="")
        )
    for curves in panels:
        curves.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        curves.legend(frameon=False)
    image = matrix.imshow(_correlation(measurement), vmin=-1, vmax=1, cmap="RdBu_r", origin="lower")
    matrix.set_xticks(middles, labels)
    matrix.set_yticks(middles, labels)
    figure.colorbar(image, label="correlation coefficient")


def starter_cuts(measurement: Measurement) -> dict[str, Any]:
    """Those of a BAO fit, within what the measurement holds."""
    cuts, ells = {}, {}
    for name in measurement.observables:
        observable, points = (
            OBSERVABLES[name],
            measurement.points[measurement.points.observable == name],
        )
        held = [points.edges[rows] for rows in points.multipoles.values()]
        low, high = max(edges.min() for edges in held), min(edges.max() for edges in held)
        cuts[observable.range_option] = np.clip(observable.usual_range, low, high).round(5).tolist()
        samples = {ell: {key[0] for key in points.multipoles if key[2] == ell} for ell in (0, 2, 4)}
        ells[name] = [ell for ell in samples if len(samples[ell]) == len(points.statistics)]
    if measurement.points.wedges or not observable.has_multipoles:
        return cuts
    first, *others = ells.values()
    return {"ells": ells if any(other != first for other in others) else first} | cuts


def starter(
    name: str, reads: Mapping[str, Block], facts: Mapping[str, list[Any] | None], common: Block
) -> dict[str, Any]:
    """A Cobaya input. Each of the `facts` is given once, or for each sample in turn."""
    samples: dict[str, Block] = {}
    for prefix, options in reads.items():
        measurement = read(options)
        options = {
            key: absolute(value, key) if key in PATHS else value for key, value in options.items()
        }
        options["observables"] = [*measurement.observables]
        is_monopole = measurement.ells == (0,) and not measurement.points.wedges
        model = {"model": "isotropic"} if is_monopole else {}
        common, of_sample = (common, options) if prefix else (common | options, {})
        samples |= {prefix or sample: of_sample | model for sample in measurement.samples}
    if not facts["reconstruction"]:
        raise BisqError(
            "The files do not say how the data were reconstructed, and the model depends on it. "
            "Give --reconstruction none, recsym or reciso, once or for each sample."
        )
    for key, values in [(key, values) for key, values in facts.items() if values]:
        if len(values) not in (1, len(samples)):
            raise BisqError(f"Give --{key.replace('_', '-')} once or for each sample.")
        for sample, value in zip(samples.values(), itertools.cycle(values)):
            sample[key] = value
    is_smoothed = any(
        s["reconstruction"] == "reciso" and "model" not in s for s in samples.values()
    )
    if is_smoothed and not common["smoothing"]:
        raise BisqError("reciso needs its smoothing scale in Mpc/h. Give it, as in --smoothing 15.")

    # What all samples have alike is written once, and the rest of each in one place.
    for key, value in [*next(iter(samples.values())).items()]:
        if key not in PATHS and all(sample.get(key) == value for sample in samples.values()):
            common[key] = value
            samples = {p: {k: v for k, v in s.items() if k != key} for p, s in samples.items()}
    info = from_options(common | ({} if "" in samples else {"samples": samples})).info
    theory, (likelihood,) = info["theory"][THEORY.path], info["likelihood"].values()
    if "samples" in likelihood:
        of_model = theory.pop("samples")
        likelihood["samples"] = {p: s | of_model[p] for p, s in likelihood["samples"].items()}
    blocks = {section: info[section] for section in ("theory", "likelihood")}
    return blocks | {"sampler": {SAMPLER.path: None}, "output": f"chains/{name}"}


class _Dumper(yaml.SafeDumper):
    """Blocks for mappings and paths, one line for a list of numbers."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = all(len(str(item)) < 20 for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def write_starter(path: Path, info: Mapping[str, Any]) -> str:
    """Write it only if it runs, and say what it fits."""
    observations = resolve(info, {}).posterior.observations.values()
    write_text(
        path, yaml.dump(info, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=9999)
    )
    return "; ".join(observation.measurement.points.summary() for observation in observations)
