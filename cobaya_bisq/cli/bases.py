"""The commands that make and test a basis."""

from argparse import Namespace
from pathlib import Path

from cobaya_bisq.cli.arguments import FORCE, WORKERS, argument, command, switch
from cobaya_bisq.errors import BisqError

_FORMATS = (".pdf", ".png", ".svg")


@command(
    argument("recipe", "a YAML file; training/recipes has examples", type=Path),
    argument("-o --output", "default: the recipe's name with .npz, in this folder", type=Path),
    *(FORCE, WORKERS),
)
def train(given: Namespace) -> None:
    """Train a basis from a recipe."""
    from cobaya_bisq.training import train, validation

    output = given.output or Path(f"{given.recipe.stem}.npz")
    basis = train(given.recipe, output, workers=given.workers, overwrite=given.force)
    print(validation.format_record(basis))
    print(f"Wrote {basis} to {output}" + ("" if basis.prior else ", without a weight prior"))


@command(
    argument("basis", "a shipped name, a basis file, or a text table of r and the functions"),
    argument("--bank", "test on the r and xi of this .npz file, without CLASS", type=Path),
    switch("--stored", "only print the figures that the file holds"),
    argument("--limit", "use the first N members of each sample", type=int, metavar="N"),
    argument("--naive", "also train the naive network", type=int, default=0, metavar="EPOCHS"),
    argument("-o --output", "the figure; default: NAME_validation.png", type=Path),
    argument("--cache", "the folder of cached spectra", type=Path),
    *(FORCE, WORKERS),
)
def validate(given: Namespace) -> None:
    """Test a basis: print its errors and draw them."""
    from cobaya_bisq.basis import Basis
    from cobaya_bisq.files import claim, save_figure
    from cobaya_bisq.training import plots, validation

    basis = Basis.load(given.basis)
    output = given.output or Path(f"{Path(given.basis).stem}_validation.png")
    if output.suffix not in _FORMATS:
        raise BisqError(f"{output}: end the name of the figure in one of {', '.join(_FORMATS)}.")
    print(basis)
    if given.stored:
        print(validation.format_record(basis))
        return
    mark = claim([output], "validation", [(Path(given.basis), "")], given.force)
    options = {name: getattr(given, name) for name in ("bank", "limit", "cache", "workers")}
    print(tested := validation.validate(basis, naive_epochs=given.naive, **options))
    save_figure(plots.draw(tested), output, mark)
    print(f"Wrote {output}")
