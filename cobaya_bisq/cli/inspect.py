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
    parser.add_argument("-c", "--covariance", nargs="+", help="its covariance, or a set of mocks")
    parser.add_argument(
        "-w", "--window", nargs="+", help="its window, or NAME=FILE for each sample"
    )
    parser.add_argument(
        "--observables", nargs="+", choices=["xi", "pk"], help="default: xi, if the files hold it"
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
    starter.add_argument("--z-eff", "--redshift", type=float, help="the effective redshift")
    starter.add_argument("--desi-tracer", help="DESI's baseline for BGS, LRG, LRG+ELG, ELG or QSO")
    starter.add_argument(
        "--shared-geometry", action="store_true", help="the samples have one set of distances"
    )


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq import inspection
    from cobaya_bisq.files import claim
    from cobaya_bisq.measurement import Measurement, input_files

    given = {name: _source(getattr(arguments, name)) for name in ("data", "covariance", "window")}
    given |= {n: getattr(arguments, n) for n in ("observables", "ells", "s_range", "k_range")}
    given = {name: own for name, own in (given | settings(arguments)).items() if own is not None}
    if "k_range" in given and "observables" not in given:
        given["observables"] = ["xi", "pk"] if "s_range" in given else ["pk"]
    try:
        measurement = Measurement.read(**given)
    except BisqError:
        if not arguments.yaml:
            raise
        measurement = _in_bao_range(given)
    print(inspection.describe(measurement))
    if arguments.plot:
        subjects = [(path, "") for path in input_files(given["data"])]
        inspection.plot(
            measurement, arguments.plot, claim([arguments.plot], "plot", subjects, arguments.force)
        )
        print(f"\nWrote {arguments.plot}")
    if arguments.yaml:
        _write_starter(arguments, inspection.starter_cuts(measurement), given)


def _in_bao_range(given: dict[str, Any]) -> Any:
    """A starter is cut to the range of a BAO fit, so faults outside that do not matter."""
    from cobaya_bisq.inspection import BAO_RANGES
    from cobaya_bisq.measurement import Measurement
    from cobaya_bisq.measurement.points import SCALE

    for observables in [given["observables"]] if "observables" in given else [["xi"], ["pk"]]:
        ranges = {
            f"{SCALE[own]}_range": BAO_RANGES[own] for own in BAO_RANGES if own in observables
        }
        try:
            return Measurement.read(**(ranges | given))
        except BisqError:
            continue
    return Measurement.read(**given)


def _write_starter(
    arguments: argparse.Namespace, cuts: dict[str, Any], given: dict[str, Any]
) -> None:
    import yaml

    from cobaya_bisq import inspection
    from cobaya_bisq.measurement import Measurement
    from cobaya_bisq.result.fit import configured

    path = arguments.yaml
    if path.exists() and not arguments.force:
        raise BisqError(f"{path} exists. Choose another name, or give --force.")
    if path.suffix not in (".yaml", ".yml"):
        raise BisqError(f"--yaml {path}: Cobaya needs a name that ends in .yaml or .yml.")
    likelihood = given | {name: own for name, own in cuts.items() if name not in given}
    measurement = Measurement.read(**likelihood)
    try:
        fiducial = arguments.fiducial and yaml.safe_load(arguments.fiducial)
    except yaml.YAMLError as error:
        raise BisqError(f"--fiducial is not valid YAML: {error}") from None
    theory = {name: getattr(arguments, name) for name in ("smoothing", "z_eff", "desi_tracer")}
    theory |= {"fiducial": fiducial, "shared_geometry": arguments.shared_geometry or None}
    likelihood |= {"n_mocks": arguments.n_mocks, "broadband": arguments.desi_tracer and "desi"}
    theory = inspection.starter_theory(measurement, arguments.reconstruction, theory)
    info = inspection.starter(path.stem, measurement, theory, likelihood)
    configured(info)  # what is written must run
    inspection.write_starter(path, info)
    print(f"\nWrote {path}, which fits {measurement.points.summary()}. Run it with cobaya-run.")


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
