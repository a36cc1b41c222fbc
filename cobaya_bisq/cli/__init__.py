"""The `bisq` command.

Each subcommand is a module with `configure(parser)` and `run(arguments)`. Its docstring is its
help, and it imports what it needs inside `run`, so that `--help` answers at once.
"""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cobaya_bisq.checks import BURN_IN, PROBLEMS, THRESHOLD
from cobaya_bisq.errors import BisqError

if TYPE_CHECKING:
    from cobaya_bisq.result.chain import Chain


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bisq", description="Model-agnostic BAO inference.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for file in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{file.name}")
        command = commands.add_parser(file.name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (BisqError, OSError) as error:
        print(f"bisq: {error}", file=sys.stderr)
        return 1
    return 0


def add_settings(parser: argparse._ActionsContainer, description: str) -> None:
    """Let a command take `-o NAME=VALUE` any number of times."""
    parser.add_argument(
        "-o", "--option", action="append", default=[], metavar="NAME=VALUE", help=description
    )


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """What `add_settings` collected, with each value read as YAML."""
    import yaml

    options = {}
    for text in arguments.option:
        name, equals, value = text.partition("=")
        try:
            if equals:
                options[name.strip().replace("-", "_")] = yaml.safe_load(value)
                continue
        except yaml.YAMLError:
            pass
        raise BisqError(f"--option {text} is not NAME=VALUE. Write it like 'ells=[0, 2]'.")
    return options


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="SIGMA",
        help="the significance below which no ruler is quoted (default: %(default)s)",
    )


def add_chains(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("chains", nargs="+", metavar="CHAIN", help=description)
    parser.add_argument(
        "--burn-in",
        type=float,
        default=BURN_IN,
        metavar="SHARE",
        help="the share to drop from the start of each Markov chain (default: %(default)s)",
    )
    add_threshold(parser)
    add_allow(parser)
    add_force(parser)


def add_allow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        choices=PROBLEMS,
        metavar="PROBLEM",
        help=f"quote numbers in spite of this problem, and say so: {', '.join(PROBLEMS)}",
    )


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files that are in the way")


def chains(arguments: argparse.Namespace) -> list["Chain"]:
    from cobaya_bisq.result.chain import Chain

    opened = [
        Chain(p, arguments.burn_in, arguments.threshold, arguments.allow) for p in arguments.chains
    ]
    if len({(c.prefix.folder.resolve(), c.prefix.stem) for c in opened}) < len(opened):
        raise BisqError("A chain is listed twice. List each once.")
    return opened
