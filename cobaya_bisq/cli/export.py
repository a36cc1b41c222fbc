"""Write the distances of chains, and their covariance, for Cobaya's bao.generic."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_chains, chains
from cobaya_bisq.errors import BisqError


def configure(parser: argparse.ArgumentParser) -> None:
    add_chains(parser, "the `output` of a run; several are taken to be independent")
    parser.add_argument(
        "--output", type=Path, help="write OUTPUT.mean.txt and OUTPUT.cov.txt (default: CHAIN.bao)"
    )
    parser.add_argument("--samples", nargs="+", metavar="PREFIX", help="export only these samples")
    parser.add_argument(
        "--xi", action="store_true", help="write the linear correlation function, as CHAIN.xi"
    )


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.analysis.export import export, export_correlation

    loaded = chains(arguments)
    name = "+".join([*(chain.name for chain in loaded), *(arguments.samples or ())])
    output = arguments.output or loaded[0].prefix.with_name(
        f"{name}.{'xi' if arguments.xi else 'bao'}"
    )
    if arguments.xi:
        if len(loaded) > 1:
            raise BisqError("--xi takes one chain at a time.")
        paths = export_correlation(loaded[0], output, arguments.samples, arguments.force)
        print("Wrote {} and {}".format(*paths))
        return
    mean, cov = export(loaded, output, arguments.samples, arguments.force)
    print(mean.read_text(encoding="utf-8").partition("\n")[2])
    print(_likelihood_block(mean.resolve(), cov.resolve()))


def _likelihood_block(mean: Path, cov: Path) -> str:
    import yaml

    files = {"path": str(mean.parent), "measurements_file": mean.name, "cov_file": cov.name}
    return yaml.safe_dump({"likelihood": {"bao.generic": files}}, allow_unicode=True)
