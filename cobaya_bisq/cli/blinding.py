"""The commands that blind data, and that tell the shift afterwards."""

from argparse import Namespace
from pathlib import Path

from cobaya_bisq.cli.arguments import ALLOW, FORCE, PACKAGES, argument, command

_KEY = argument("--key", "a few secret words", nargs="+", required=True, metavar="WORDS")


@command(
    argument("config", "your input for cobaya-run, with the plain data", type=Path),
    _KEY,
    argument("--output", "the folder to write to", type=Path, required=True, metavar="FOLDER"),
    argument("--width", "the rms shift of α_iso, as a fraction (default: 0.025)", type=float),
    *(PACKAGES, ALLOW, FORCE),
)
def blind(given: Namespace) -> None:
    """Write data whose distances are shifted in secret, and an input that fits them."""
    from cobaya_bisq.analysis.blinding import WIDTH, blind

    options = {name: getattr(given, name) for name in ("allow", "force", "packages_path")}
    width = WIDTH if given.width is None else given.width
    path = blind(given.config, " ".join(given.key), given.output, width, **options)
    print(f"Wrote {path} and its data. Keep the key, and put the plain files out of reach.")


@command(argument("config", "a blinded input, or its chain's .updated.yaml", type=Path), _KEY)
def unblind(given: Namespace) -> None:
    """Check a key against blinded data, and print the shift that it gave them."""
    from cobaya_bisq.analysis.blinding import unblind

    shift, dilations = unblind(given.config, " ".join(given.key))
    print(
        f"The key is right. Against flat ΛCDM, the shift multiplies h r_d by {shift.h_rdrag:.5f}, "
        f"and has w0 = {shift.w0:.4f} and wa = {shift.wa:.4f}."
    )
    for prefix, (iso, ap) in dilations.items():
        print(f"{prefix or 'The sample'}: α_iso × {iso:.5f}, α_AP × {ap:.5f}")
    print("For the final numbers, fit the plain data with the same settings.")
