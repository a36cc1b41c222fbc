"""Show how a measurement is read; plot it, and write a starter YAML for cobaya-run."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_force, add_settings, settings
from cobaya_bisq.errors import BisqError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", help="the measurement: one file, or one per multipole")
    parser.add_argument("-c", "--covariance", nargs="+", help="its covariance, or a set of mocks")
    parser.add_argument("--ells", nargs="+", type=int, metavar="ELL", help="multipoles to keep")
    parser.add_argument(
        "--s-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="centres to keep, in Mpc/h"
    )
    add_settings(parser, "any other reading option, as in YAML: -o 'covariance_s_range=[20, 200]'")
    add_force(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw ξ and its correlations")
    starter = parser.add_argument_group("starter YAML")
    starter.add_argument("--yaml", type=Path, metavar="FILE", help="write an input for cobaya-run")
    starter.add_argument(
        "--reconstruction",
        choices=["none", "recsym", "reciso"],
        help="how the data were reconstructed",
    )
    starter.add_argument("--smoothing", type=float, help="the smoothing of reciso, in Mpc/h")
    starter.add_argument("--n-mocks", type=int, help="the number of mocks behind the covariance")


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq import inspection
    from cobaya_bisq.files import claim
    from cobaya_bisq.measurement import Measurement, ReadOptions

    given = {"ells": arguments.ells, "s_range": arguments.s_range}
    options = ReadOptions.parse(given | settings(arguments))
    data, covariance = _one_or_list(arguments.data), _one_or_list(arguments.covariance)
    measurement = Measurement.read(data, covariance, **options.model_dump())
    print(inspection.describe(measurement))
    if arguments.plot:
        mark = claim(
            [arguments.plot], "plot", [(Path(p), "") for p in arguments.data], arguments.force
        )
        inspection.plot(measurement, arguments.plot, mark)
        print(f"\nWrote {arguments.plot}")
    if arguments.yaml:
        if arguments.yaml.exists() and not arguments.force:
            raise BisqError(f"{arguments.yaml} exists. Choose another name, or give --force.")
        likelihood = inspection.starter_likelihood(
            measurement, data, covariance, options, arguments.n_mocks
        )
        theory = inspection.starter_theory(
            likelihood["ells"], arguments.reconstruction, arguments.smoothing
        )
        inspection.write_starter(arguments.yaml, theory, likelihood)
        print(
            f"\nWrote {arguments.yaml}, which fits ells {likelihood['ells']} in s_range "
            f"{likelihood['s_range']}. Run it with cobaya-run."
        )


def _one_or_list(paths: list[str] | None) -> str | list[str] | None:
    return paths[0] if paths and len(paths) == 1 else paths
