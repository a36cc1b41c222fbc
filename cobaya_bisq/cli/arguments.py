"""The arguments of `bisq`.

Each subcommand is a function under `@command`. Its docstring is its help, and it imports what it
needs itself, so that `--help` answers at once.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cobaya_bisq.checks import PROBLEMS, THRESHOLD
from cobaya_bisq.errors import BisqError

Run = Callable[[argparse.Namespace], None]
Argument = tuple[list[str], dict[str, Any]]
COMMANDS: dict[str, tuple[Run, Sequence[Argument]]] = {}


def command(*arguments: Argument) -> Callable[[Run], object]:
    return lambda run: COMMANDS.setdefault(run.__name__, (run, arguments))


def argument(flags: str, description: str, **details: Any) -> Argument:
    return flags.split(), details | {"help": description}


def switch(flags: str, description: str) -> Argument:
    return argument(flags, description, action="store_true")


def settings_argument(description: str) -> Argument:
    return argument("-o --option", description, action="append", default=[], metavar="NAME=VALUE")


def settings(given: argparse.Namespace) -> dict[str, Any]:
    """What `settings_argument` collected, with each value read as YAML."""
    import yaml

    try:
        pairs = [text.split("=", 1) for text in given.option]
        return {name.strip().replace("-", "_"): yaml.safe_load(value) for name, value in pairs}
    except (ValueError, yaml.YAMLError):
        texts = " ".join(given.option)
        raise BisqError(
            f"--option {texts} is not NAME=VALUE. Write it like 'ells=[0, 2]'."
        ) from None


def files_by_sample(items: list[str] | None) -> Any:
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


def workers(text: str) -> int | str:
    return text if text == "mpi" else int(text)


FORCE = switch("-f --force", "replace files that are in the way")
PACKAGES = argument("-p --packages-path", "Cobaya's packages folder, for a `dataset`")
WORKERS = argument(
    "-j --workers",
    "processes (default: one for each core), or mpi under `python -m mpi4py.futures`",
    type=workers,
    metavar="N|mpi",
)
SIGNIFICANCE = argument(
    "--threshold",
    "the significance, in σ, below which no ruler is quoted (default: %(default)s)",
    type=float,
    default=THRESHOLD,
)
ALLOW = argument(
    "--allow",
    "quote numbers in spite of this problem, and say so",
    action="append",
    default=[],
    choices=PROBLEMS,
)
