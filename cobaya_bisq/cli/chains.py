"""The commands that read chains."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from cobaya_bisq.checks import BURN_IN
from cobaya_bisq.cli.arguments import ALLOW, FORCE, SIGNIFICANCE, argument, command, switch
from cobaya_bisq.errors import BisqError

_BURN_IN = "the share to drop from the start of each Markov chain (default: %(default)s)"
_OPENING = argument("--burn-in", _BURN_IN, type=float, default=BURN_IN), SIGNIFICANCE, ALLOW, FORCE
_ERRORS: dict[str, Any] = {"type": float, "nargs": "+", "default": [], "metavar": "FRACTION"}


def _opened(given: Namespace) -> list[Any]:
    from cobaya_bisq.result.chain import Chain

    chains = [Chain(prefix, given.burn_in, given.threshold, given.allow) for prefix in given.chains]
    if len({(c.prefix.folder.resolve(), c.prefix.stem) for c in chains}) < len(chains):
        raise BisqError("A chain is listed twice. List each once.")
    return chains


@command(
    argument("chains", "the `output` of a run; several are overlaid", nargs="+", metavar="CHAIN"),
    argument("--output", "write OUTPUT.html and so on (default: CHAIN.report)", type=Path),
    argument(
        "--rows",
        "parameters, z_eff, correlation, split_r_lp, split_r_d, chi2, significance or mc_error",
        nargs="+",
    ),
    *_OPENING,
)
def report(given: Namespace) -> None:
    """Print the constraints of chains, and write an HTML report with figures and tables."""
    import logging

    from cobaya_bisq.parallel import one_thread
    from cobaya_bisq.report import write_report

    logging.getLogger("matplotlib").setLevel(logging.WARNING)  # Cobaya's logger would echo it
    with one_thread():
        print(write_report(_opened(given), given.output, given.force, given.rows))


@command(
    argument("chains", "the `output` of a run; several get one shape", nargs="+", metavar="CHAIN"),
    argument("--output", "write OUTPUT.mean.txt and so on (default: CHAIN.bao or .lp)", type=Path),
    argument("--samples", "export only these samples", nargs="+", metavar="PREFIX"),
    argument(
        "--ruler",
        "the length that divides the distances (default: %(default)s)",
        choices=("sound_horizon", "linear_point"),
        default="sound_horizon",
    ),
    argument("--systematic", "each sample's relative error of α_iso, and perhaps α_AP", **_ERRORS),
    argument("--common-systematic", "the same, but one error for all samples", **_ERRORS),
    argument(
        "--correlation",
        "that of all pairs of samples; or NAME NAME RHO, for two samples or chains",
        nargs="+",
        action="append",
        metavar="RHO",
    ),
    argument(
        "--mocks", "or tables of fits of the same mocks, which give those", nargs="+", metavar="CSV"
    ),
    switch("--consensus", "combine correlated fits at one redshift into one set of distances"),
    switch("--independent", "your word that samples at one redshift share no galaxies"),
    switch("--separate-shapes", "for a check: samples that were fitted apart stay independent"),
    switch("--xi", "write the linear correlation function, as CHAIN.xi"),
    *_OPENING,
)
def export(given: Namespace) -> None:
    """Write the distances of chains, with a covariance, for DistanceLikelihood or bao.generic."""
    import yaml

    from cobaya_bisq.analysis.export import export, export_correlation
    from cobaya_bisq.inference.holding import MADE_FROM

    chains = _opened(given)
    name = "+".join([*(chain.name for chain in chains), *(given.samples or ())])
    kind = "xi" if given.xi else "bao" if given.ruler == "sound_horizon" else "lp"
    where = given.output or chains[0].prefix.folder / f"{name}.{kind}", given.samples, given.force
    errors = {
        name: getattr(given, name)
        for name in ("systematic", "common_systematic", "independent", "mocks", "consensus")
    }
    errors["correlation"] = _correlation(given.correlation)
    if given.xi:
        if len(chains) > 1 or given.correlation or any(errors.values()):
            raise BisqError("--xi takes one chain at a time, and no errors or correlations.")
        print("Wrote {} and {}".format(*export_correlation(chains[0], *where)))
        return
    is_shared = not given.separate_shapes
    paths, likelihood = export(chains, *where, ruler=given.ruler, shared_shape=is_shared, **errors)
    # All but the block is a comment, so that the whole can be pasted.
    for path in [path for path in paths if not path.name.endswith("cov.txt")]:
        for line in path.read_text(encoding="utf-8").splitlines()[1:]:
            if (line.startswith("#") or path.name.endswith("mean.txt")) and MADE_FROM not in line:
                print("#", line.removeprefix("# "))
    print(yaml.safe_dump({"likelihood": likelihood}, allow_unicode=True, sort_keys=False))


def _correlation(given: list[list[str]] | None) -> float | dict[tuple[str, str], float] | None:
    try:
        if given and len(given) == len(given[0]) == 1:
            return float(given[0][0])
        return {(first, second): float(rho) for first, second, rho in given or ()} or None
    except ValueError:
        raise BisqError("Give --correlation RHO once, or --correlation NAME NAME RHO.") from None
