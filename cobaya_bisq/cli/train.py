"""Train a basis from a recipe."""

import argparse
from pathlib import Path

from cobaya_bisq.parallel import add_workers_option


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, help="a YAML file; training/recipes has examples")
    parser.add_argument(
        "-o", "--output", type=Path, help="default: the recipe's name with .npz, in this folder"
    )
    parser.add_argument("-f", "--force", action="store_true", help="replace an existing output")
    add_workers_option(parser)


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.training import train
    from cobaya_bisq.training.validation import format_record

    output = arguments.output or Path(f"{arguments.recipe.stem}.npz")
    basis = train(arguments.recipe, output, workers=arguments.workers, overwrite=arguments.force)
    print(format_record(basis))
    print(f"Wrote {basis} to {output}" + ("" if basis.prior else ", without a weight prior"))
