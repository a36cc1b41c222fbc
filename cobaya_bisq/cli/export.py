"""Write the distances of chains, and their covariance, for DistanceLikelihood or bao.generic."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_chains, chains
from cobaya_bisq.errors import BisqError


def configure(parser: argparse.ArgumentParser) -> None:
    add_chains(parser, "the `output` of a run; several are taken to be independent")
    parser.add_argument(
        "--output",
        type=Path,
        help="write OUTPUT.mean.txt and OUTPUT.cov.txt (default: CHAIN.bao or .lp)",
    )
    parser.add_argument("--samples", nargs="+", metavar="PREFIX", help="export only these samples")
    parser.add_argument(
        "--ruler",
        choices=("sound_horizon", "linear_point"),
        default="sound_horizon",
        help="the length that divides the distances (default: %(default)s)",
    )
    for name, whose in (("", "each sample's own"), ("common-", "one for all samples")):
        parser.add_argument(
            f"--{name}systematic",
            type=float,
            nargs="+",
            default=[],
            metavar="FRACTION",
            help=f"add a relative error of α_iso, and perhaps one of α_AP: {whose}",
        )
    parser.add_argument(
        "--correlation",
        nargs="+",
        action="append",
        metavar="RHO",
        help="that of all pairs of samples; or NAME NAME RHO, for two samples or chains",
    )
    parser.add_argument(
        "--xi", action="store_true", help="write the linear correlation function, as CHAIN.xi"
    )


def run(arguments: argparse.Namespace) -> None:
    import yaml

    from cobaya_bisq.analysis.export import export, export_correlation

    loaded = chains(arguments)
    name = "+".join([*(chain.name for chain in loaded), *(arguments.samples or ())])
    kind = "xi" if arguments.xi else "bao" if arguments.ruler == "sound_horizon" else "lp"
    output = arguments.output or loaded[0].prefix.folder / f"{name}.{kind}"
    if arguments.xi:
        errors = arguments.systematic or arguments.common_systematic or arguments.correlation
        if len(loaded) > 1 or errors:
            raise BisqError("--xi takes one chain at a time, and no errors or correlations.")
        paths = export_correlation(loaded[0], output, arguments.samples, arguments.force)
        print("Wrote {} and {}".format(*paths))
        return
    exported = export(
        loaded,
        output,
        arguments.samples,
        arguments.force,
        ruler=arguments.ruler,
        systematic=arguments.systematic,
        common_systematic=arguments.common_systematic,
        correlation=_correlation(arguments.correlation),
    )
    # All but the block is a comment, so that the whole can be pasted.
    for path in [path for path in exported.paths if not path.name.endswith(".cov.txt")]:
        for line in path.read_text(encoding="utf-8").splitlines()[1:]:
            if line.startswith("#") or path.name.endswith(".mean.txt"):
                print("#", line.removeprefix("# "))
    print(yaml.safe_dump({"likelihood": exported.likelihood}, allow_unicode=True, sort_keys=False))


def _correlation(given: list[list[str]] | None) -> float | dict[tuple[str, str], float] | None:
    try:
        if given and len(given) == len(given[0]) == 1:
            return float(given[0][0])
        return {(first, second): float(rho) for first, second, rho in given or ()} or None
    except ValueError:
        raise BisqError("Give --correlation RHO once, or --correlation NAME NAME RHO.") from None
