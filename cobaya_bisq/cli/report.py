"""Print the constraints of chains, and write an HTML report with figures and tables."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_chains, chains


def configure(parser: argparse.ArgumentParser) -> None:
    add_chains(parser, "the `output` of a run; several are overlaid")
    parser.add_argument(
        "--output", type=Path, help="write OUTPUT.html and so on (default: CHAIN.report)"
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        metavar="NAME",
        help="the table's rows: parameters, z_eff, correlation, chi2, significance or mc_error",
    )


def run(arguments: argparse.Namespace) -> None:
    import logging

    from cobaya_bisq.parallel import one_thread
    from cobaya_bisq.report import write_report

    logging.getLogger("matplotlib").setLevel(logging.WARNING)  # Cobaya's logger would echo it
    with one_thread():
        print(write_report(chains(arguments), arguments.output, arguments.force, arguments.rows))
