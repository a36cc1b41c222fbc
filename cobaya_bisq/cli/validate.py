"""Test a basis: print its errors and draw them."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_force
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import add_workers_option

_FORMATS = (".pdf", ".png", ".svg")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("basis", help="a shipped name, a basis file, or a text table of r and the functions")
    add("--bank", type=Path, help="test on the r and xi of this .npz file, without CLASS")
    add("--stored", action="store_true", help="only print the figures that the file holds")
    add("--limit", type=int, metavar="N", help="use the first N members of each sample")
    add("--naive", type=int, default=0, metavar="EPOCHS", help="also train the naive network")
    add("-o", "--output", type=Path, help="the figure; default: NAME_validation.png")
    add("--cache", type=Path, help="the folder of cached spectra")
    add_workers_option(parser)
    add_force(parser)


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.basis import Basis
    from cobaya_bisq.files import claim, save_figure
    from cobaya_bisq.training import validate
    from cobaya_bisq.training.plots import draw
    from cobaya_bisq.training.validation import format_record

    basis = Basis.load(arguments.basis)
    output = arguments.output or Path(f"{Path(arguments.basis).stem}_validation.png")
    if output.suffix not in _FORMATS:
        raise BisqError(f"{output}: end the name of the figure in one of {', '.join(_FORMATS)}.")
    print(basis)
    if arguments.stored:
        print(format_record(basis))
        return
    mark = claim([output], "validation", [(Path(arguments.basis), "")], arguments.force)
    validation = validate(
        basis,
        bank=arguments.bank,
        limit=arguments.limit,
        naive_epochs=arguments.naive,
        cache=arguments.cache,
        workers=arguments.workers,
    )
    print(validation)
    save_figure(draw(validation), output, mark)
    print(f"Wrote {output}")
