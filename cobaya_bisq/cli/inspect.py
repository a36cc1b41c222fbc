"""Show how a measurement is read; plot it, and write a starter YAML for cobaya-run."""

import argparse
from pathlib import Path
from typing import Any

from cobaya_bisq.cli import add_force, add_settings, settings
from cobaya_bisq.errors import BisqError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", help="the measurement's files; for several samples, each as NAME=FILE"
    )
    parser.add_argument(
        "-c",
        "--covariance",
        nargs="+",
        help="its covariance or a set of mocks, or NAME=FILE for each sample",
    )
    parser.add_argument(
        "-w", "--window", nargs="+", help="its window, or NAME=FILE for each sample"
    )
    parser.add_argument(
        "--observables",
        nargs="+",
        metavar="NAME",
        help="xi, pk or both (default: xi, if the files hold it)",
    )
    parser.add_argument("--ells", nargs="+", type=int, metavar="ELL", help="multipoles to keep")
    for scale, unit in (("s", "Mpc/h"), ("k", "h/Mpc")):
        parser.add_argument(
            f"--{scale}-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help=f"in {unit}"
        )
    add_settings(parser, "any other reading option, as in YAML: -o 'covariance_s_range=[20, 200]'")
    add_force(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it and its correlations")
    starter = parser.add_argument_group("starter YAML")
    starter.add_argument("--yaml", type=Path, metavar="FILE", help="write an input for cobaya-run")
    starter.add_argument(
        "--reconstruction",
        action="append",
        choices=["none", "recsym", "reciso"],
        help="how the data were reconstructed; repeat it for samples that differ",
    )
    starter.add_argument("--smoothing", type=float, help="the smoothing of reciso, in Mpc/h")
    starter.add_argument("--n-mocks", type=int, help="the number of mocks behind the covariance")
    starter.add_argument(
        "--fiducial",
        help="boss, desi or '{Omega_m: 0.31, h: 0.676, r_drag: 147.78}', for distances",
    )
    starter.add_argument(
        "--z-eff",
        "--redshift",
        type=float,
        action="append",
        help="the effective redshift; repeat it likewise",
    )
    starter.add_argument(
        "--desi-tracer",
        action="append",
        help="DESI's baseline for BGS, LRG, LRG+ELG, ELG or QSO; repeat it likewise",
    )
    starter.add_argument(
        "--shared-geometry", action="store_true", help="the samples have one set of distances"
    )


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq import inspection
    from cobaya_bisq.files import claim
    from cobaya_bisq.measurement import input_files

    given = {name: _source(getattr(arguments, name)) for name in ("data", "covariance", "window")}
    given |= {n: getattr(arguments, n) for n in ("observables", "ells", "s_range", "k_range")}
    given = {
        name: value for name, value in (given | settings(arguments)).items() if value is not None
    }
    reads = inspection.reads_of(given)
    measurements = {name: inspection.read(reads[name], bool(arguments.yaml)) for name in reads}
    print(
        "\n\n".join(f"{n}:\n" * bool(n) + inspection.describe(m) for n, m in measurements.items())
    )
    if arguments.plot:
        subjects = [(path, "") for path in input_files(given["data"])]
        mark = claim([arguments.plot], "plot", subjects, arguments.force)
        inspection.plot(measurements, arguments.plot, mark)
        print(f"\nWrote {arguments.plot}")
    if arguments.yaml:
        cut = {name: inspection.starter_cuts(measurements[name]) | reads[name] for name in reads}
        _write_starter(arguments, cut)


def _write_starter(arguments: argparse.Namespace, reads: dict[str, dict[str, Any]]) -> None:
    import yaml

    from cobaya_bisq import inspection
    from cobaya_bisq.spec import resolve

    path = arguments.yaml
    if path.exists() and not arguments.force:
        raise BisqError(f"{path} exists. Choose another name, or give --force.")
    if path.suffix not in (".yaml", ".yml"):
        raise BisqError(f"--yaml {path}: Cobaya needs a name that ends in .yaml or .yml.")
    try:
        fiducial = arguments.fiducial and yaml.safe_load(arguments.fiducial)
    except yaml.YAMLError as error:
        raise BisqError(f"--fiducial is not valid YAML: {error}") from None
    facts = {n: getattr(arguments, n) for n in ("reconstruction", "z_eff", "desi_tracer")}
    common = {"smoothing": arguments.smoothing, "fiducial": fiducial, "n_mocks": arguments.n_mocks}
    common |= {"shared_geometry": arguments.shared_geometry or None}
    common |= {"broadband": arguments.desi_tracer and "desi"}
    info = inspection.starter(path.stem, reads, facts, common)
    spec = resolve(info, {})
    _ = spec.posterior  # what is written must run
    inspection.write_starter(path, info)
    fitted = "; ".join(source.measurement.points.summary() for source in spec.sources.values())
    print(f"\nWrote {path}, which fits {fitted}. Run it with cobaya-run.")


def _source(items: list[str] | None) -> Any:
    """One path, a list of them, or a mapping by sample."""
    if not items:
        return None
    if not all(
        item.partition("=")[0].isidentifier() and "=" in item and not Path(item).exists()
        for item in items
    ):
        return items[0] if len(items) == 1 else items
    by_sample: dict[str, list[str]] = {}
    for name, _, path in (item.partition("=") for item in items):
        by_sample.setdefault(name, []).append(path)
    return {name: paths[0] if len(paths) == 1 else paths for name, paths in by_sample.items()}
