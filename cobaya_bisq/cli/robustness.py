"""Refit a Cobaya input under the usual variations, and write a table and a whisker plot."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_allow, add_force, add_threshold


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, help="the baseline, as a Cobaya YAML file")
    parser.add_argument(
        "--variations", type=Path, metavar="FILE", help="YAML with your own, as NAME: {options}"
    )
    parser.add_argument("--only-own", action="store_true", help="leave the usual ones out")
    parser.add_argument(
        "--quantities", nargs="+", metavar="NAME", help="the columns, by their names in a chain"
    )
    parser.add_argument(
        "--output",
        type=Path,
        help="write OUTPUT.txt, .tex, .json and .pdf (default: the input's `output`, .robustness)",
    )
    parser.add_argument("--packages-path", help="Cobaya's packages folder, for a `dataset`")
    add_threshold(parser)
    add_allow(parser)
    add_force(parser)


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.errors import BisqError
    from cobaya_bisq.files import Prefix
    from cobaya_bisq.report.robustness import claim_files, robustness
    from cobaya_bisq.spec.typed import load

    if arguments.only_own and not arguments.variations:
        raise BisqError("--only-own goes with --variations.")
    info = load(arguments.config)
    stem = Prefix.of(info.get("output") or arguments.config.with_suffix(""))
    output = arguments.output or stem.file("robustness")
    claim_files(output, arguments.force)
    study = robustness(
        info,
        variations=arguments.variations and load(arguments.variations),
        usual=not arguments.only_own,
        quantities=arguments.quantities,
        threshold=arguments.threshold,
        allow=arguments.allow,
        packages_path=arguments.packages_path,
    )
    study.write(output, arguments.force)
    print(f"{study}\n\nWrote {output}.txt, .tex, .json and .pdf.")
