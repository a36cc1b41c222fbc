"""The `bisq` command.

Each subcommand is a module with `configure(parser)` and `run(arguments)`. Its docstring is its
help, and it imports what it needs inside `run`, so that `--help` answers at once.
"""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from cobaya_bisq.errors import BisqError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bisq", description="Model-agnostic BAO inference.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{found.name}")
        command = commands.add_parser(found.name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (BisqError, OSError) as error:
        print(f"bisq: {error}", file=sys.stderr)
        return 1
    return 0
