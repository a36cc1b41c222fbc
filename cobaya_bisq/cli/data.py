"""The commands that look at a measurement, make a mock one, or forecast one."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from cobaya_bisq.cli.arguments import (
    FORCE,
    argument,
    command,
    files_by_sample,
    settings,
    settings_argument,
    switch,
)
from cobaya_bisq.errors import BisqError

_RANGE: dict[str, Any] = {"nargs": 2, "type": float, "metavar": ("LOW", "HIGH")}
_EACH_BIN: dict[str, Any] = {"nargs": "+", "type": float}
_SURVEY = {
    "volume": "in (Gpc/h)³",
    "density": "the number density, in (h/Mpc)³",
    "bias": "the linear bias",
    "z": "the redshift",
}


@command(
    argument("data", "the measurement's files; for several samples, each as NAME=FILE", nargs="+"),
    argument("-c --covariance", "its covariance or a set of mocks; or each NAME=FILE", nargs="+"),
    argument("-w --window", "its window, or box for a periodic box; or each NAME=FILE", nargs="+"),
    argument("--observables", "xi, pk, both, or w (default: xi, if the files hold it)", nargs="+"),
    argument("--ells", "multipoles to keep", nargs="+", type=int, metavar="ELL"),
    argument("--s-range", "in Mpc/h", **_RANGE),
    argument("--k-range", "in h/Mpc", **_RANGE),
    settings_argument("any other reading option, as in YAML: -o 'covariance_s_range=[20, 200]'"),
    argument("--plot", "draw it and its correlations", type=Path, metavar="FILE"),
    argument("--yaml", "write an input for cobaya-run, with the facts below", type=Path),
    argument(
        "--reconstruction", "none, recsym or reciso; once, or for each sample", action="append"
    ),
    argument("--z-eff --redshift", "the effective redshift; likewise", type=float, action="append"),
    argument("--desi-tracer", "BGS, LRG, LRG+ELG, ELG or QSO; likewise", action="append"),
    argument("--smoothing", "the smoothing of reciso, in Mpc/h", type=float),
    argument("--n-mocks", "the number of mocks behind the covariance", type=int),
    argument("--fiducial", "boss, desi or '{Omega_m: 0.31, h: 0.676, r_drag: 147.78}'"),
    switch("--shared-geometry", "the samples have one set of distances"),
    FORCE,
)
def inspect(given: Namespace) -> None:
    """Show how a measurement is read; plot it, and write a starter YAML for cobaya-run."""
    from cobaya_bisq import inspection
    from cobaya_bisq.files import claim
    from cobaya_bisq.measurement import input_files

    options = {
        name: files_by_sample(getattr(given, name)) for name in ("data", "covariance", "window")
    }
    options |= {n: getattr(given, n) for n in ("observables", "ells", "s_range", "k_range")}
    options = {n: value for n, value in (options | settings(given)).items() if value is not None}
    reads = inspection.reads_of(options)
    measurements = {name: inspection.read(reads[name], bool(given.yaml)) for name in reads}
    texts = [f"{name}:\n" * bool(name) + inspection.describe(measurements[name]) for name in reads]
    print("\n\n".join(texts))
    if given.plot:
        subjects = [(path, "") for path in input_files(options["data"])]
        inspection.plot(
            measurements, given.plot, claim([given.plot], "plot", subjects, given.force)
        )
        print(f"\nWrote {given.plot}")
    if given.yaml:
        cut = {name: inspection.starter_cuts(measurements[name]) | reads[name] for name in reads}
        _write_starter(given, cut)


def _write_starter(given: Namespace, reads: dict[str, dict[str, Any]]) -> None:
    import yaml

    from cobaya_bisq import inspection

    if (path := given.yaml).exists() and not given.force:
        raise BisqError(f"{path} exists. Choose another name, or give --force.")
    if path.suffix not in (".yaml", ".yml"):
        raise BisqError(f"--yaml {path}: Cobaya needs a name that ends in .yaml or .yml.")
    try:
        fiducial = given.fiducial and yaml.safe_load(given.fiducial)
    except yaml.YAMLError as error:
        raise BisqError(f"--fiducial is not valid YAML: {error}") from None
    facts = {name: getattr(given, name) for name in ("reconstruction", "z_eff", "desi_tracer")}
    common = {"smoothing": given.smoothing, "fiducial": fiducial, "n_mocks": given.n_mocks}
    common |= {"shared_geometry": given.shared_geometry or None}
    common |= {"broadband": given.desi_tracer and "desi"}
    fitted = inspection.write_starter(path, inspection.starter(path.stem, reads, facts, common))
    print(f"\nWrote {path}, which fits {fitted}. Run it with cobaya-run.")


@command(
    argument("folder", "where to write xi.txt, pk.txt or w.txt, and covariance.txt", type=Path),
    settings_argument(
        "a setting, as in YAML: cosmology, z, bias, volume, density, reconstruction, smoothing, "
        "sigma_perp, sigma_par, sigma_s, q, alpha_ap, observable, ells, s_range, k_range, "
        "mu_edges, theta_range, area, angular_density, z_width, bin_width, wiggles, noise or seed",
    ),
    FORCE,
)
def mock(given: Namespace) -> None:
    """Make a survey-like measurement with a Gaussian covariance and known truth."""
    from cobaya_bisq.mocks.survey import Survey, make_mock

    survey = Survey.parse(settings(given))
    for name in (f"{survey.observable}.txt", "covariance.txt"):
        if (given.folder / name).exists() and not given.force:
            raise BisqError(f"{given.folder / name} exists. Give --force to replace it.")
    made = make_mock(survey)
    print("Wrote {} and {}".format(*made.save(given.folder)))
    print("Truth:", ", ".join(f"{name} = {value:g}" for name, value in made.truth.items()))


@command(
    *(argument(f"--{name}", text, **_EACH_BIN) for name, text in _SURVEY.items()),
    settings_argument("any other argument of cobaya_bisq.forecast, such as reconstruction=none"),
)
def forecast(given: Namespace) -> None:
    """Print the errors that a bin can expect, or a survey if you give a value for each bin."""
    from cobaya_bisq.analysis.forecast import forecast

    values = {name: getattr(given, name) for name in _SURVEY if getattr(given, name)}
    common = {name: each[0] for name, each in values.items() if len(each) == 1}
    lists = {name: each for name, each in values.items() if len(each) > 1}
    if len({*map(len, lists.values())}) > 1:
        counts = ", ".join(f"--{name} has {len(each)}" for name, each in lists.items())
        raise BisqError(f"Give one value for all bins, or one for each: {counts}.")
    bins = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    print(forecast(**settings(given) | common | ({"bins": bins} if bins else {})))
