"""The `bisq` command."""

import argparse
import sys
from collections.abc import Sequence

from cobaya_bisq.cli import bases, blinding, chains, data, refits  # noqa: F401 (each adds its commands)
from cobaya_bisq.cli.arguments import COMMANDS
from cobaya_bisq.errors import BisqError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bisq", description="Model-agnostic BAO inference.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (run, arguments) in sorted(COMMANDS.items()):
        subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        for flags, details in arguments:
            subparser.add_argument(*flags, **details)
    given = parser.parse_args(argv)
    try:
        given.run(given)
    except (BisqError, OSError) as error:
        print(f"bisq: {error}", file=sys.stderr)
        return 1
    return 0
