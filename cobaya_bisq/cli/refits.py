"""The commands that fit an input many times: under other choices, or on mocks."""

from argparse import Namespace
from pathlib import Path

from cobaya_bisq.cli import arguments
from cobaya_bisq.cli.arguments import argument, command, switch
from cobaya_bisq.errors import BisqError


@command(
    argument("config", "the baseline, as a Cobaya YAML file", type=Path),
    argument("--variations", "a YAML file of your own, as NAME: {options}", type=Path),
    switch("--only-own", "leave the usual ones out"),
    argument("--quantities", "the columns, by their names in a chain", nargs="+", metavar="NAME"),
    argument("--output", "write OUTPUT.txt and so on (default: `output`, .robustness)", type=Path),
    *(arguments.PACKAGES, arguments.SIGNIFICANCE, arguments.ALLOW, arguments.FORCE),
)
def robustness(given: Namespace) -> None:
    """Refit a Cobaya input under the usual variations, and write a table and a whisker plot."""
    from cobaya_bisq.files import Prefix
    from cobaya_bisq.report.robustness import claim_files, robustness
    from cobaya_bisq.spec.typed import load

    if given.only_own and not given.variations:
        raise BisqError("--only-own goes with --variations.")
    info = load(given.config)
    stem = Prefix.of(info.get("output") or given.config.with_suffix(""))
    claim_files(output := given.output or stem.file("robustness"), given.force)
    options = {n: getattr(given, n) for n in ("quantities", "threshold", "allow", "packages_path")}
    variations = given.variations and load(given.variations)
    study = robustness(info, variations=variations, usual=not given.only_own, **options)
    study.write(output, given.force)
    print(f"{study}\n\nWrote {output}.txt, .tex, .json and .pdf.")


@command(
    argument("config", "your input for cobaya-run", type=Path),
    argument("-n --count", "how many mocks (default: 200, or all files)", type=int),
    argument("--output", "the folder (default: CONFIG_calibration)", type=Path),
    argument("--seed", "that of mocks drawn from CLASS spectra, the default", type=int, default=0),
    switch("--no-wiggles", "take the acoustic feature out of them"),
    switch("--fiducial", "draw all in one cosmology, which needs no CLASS"),
    switch("--beyond", "draw them in cosmologies of the kinds in the prior's smooth block"),
    argument(
        "--mocks",
        "your own: files, a folder or a stack; or each NAME=FILE",
        nargs="+",
        metavar="FILE",
    ),
    argument(
        "--mean",
        "fit their mean too, under the covariance of the mean (default) or of one mock",
        nargs="?",
        const="mean",
        choices=("mean", "mock"),
    ),
    arguments.settings_argument("for those, a true value, such as r_lp=96.65, or a reading option"),
    *(arguments.PACKAGES, arguments.WORKERS, arguments.SIGNIFICANCE, arguments.FORCE),
)
def calibrate(given: Namespace) -> None:
    """Fit many mocks with your own settings, and report bias, pulls and coverage."""
    import json

    from cobaya.mpi import set_mpi_disabled

    from cobaya_bisq.analysis.calibration import Calibration
    from cobaya_bisq.analysis.campaign import JUDGED, Campaign
    from cobaya_bisq.files import claim, save_figure, stamped, write_text
    from cobaya_bisq.mocks import ensemble
    from cobaya_bisq.physics.spectrum import fiducial_spectrum
    from cobaya_bisq.spec import resolve
    from cobaya_bisq.spec.mocks import mocks_of
    from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube
    from cobaya_bisq.training.sampling import like_the_prior

    if given.count is not None and given.count < 2:
        raise BisqError(f"--count is {given.count}. A calibration needs at least two mocks.")
    if (given.option or given.mean) and not given.mocks:
        raise BisqError("--option and --mean go with --mocks.")
    set_mpi_disabled()  # ranks fit separate mocks, and must not join in one run
    spec = resolve(given.config, {"packages_path": given.packages_path})
    spec.require_batched()
    if spec.has_cosmology:
        raise BisqError("A calibration judges the distances themselves. Set `spectrum: free`.")
    folder = given.output or given.config.with_name(f"{given.config.stem}_calibration")
    paths = [folder / "calibration.json", folder / "calibration.pdf"]
    mark = claim(paths, "calibration", [(given.config, "")], given.force)
    Campaign.claim(folder / "mocks.csv", given.force)

    if given.mocks:
        options = arguments.settings(given)
        judged = [tracer.name(base) for tracer in spec.tracers for base in JUDGED]
        truth = {name: options.pop(name) for name in judged if name in options}
        if not all(isinstance(value, int | float) for value in truth.values()):
            raise BisqError(f"A true value must be a number, but they are {truth}.")
        mocks = mocks_of(spec, arguments.files_by_sample(given.mocks), options)[: given.count]
        mocks = [mock._replace(truth=truth) for mock in mocks]
    else:
        count, seed, workers = given.count or 200, given.seed, given.workers
        spectra = [fiducial_spectrum()] * count
        if given.beyond:
            basis = spec.tracers[0].shape.prior.basis
            spectra = compute_spectra(like_the_prior(basis, count, seed), workers=workers)
        elif not given.fiducial:
            spectra = compute_spectra(latin_hypercube(count, [seed, 1]), workers=workers)
        mocks = ensemble.from_spectra(spec.posterior, spectra, seed, not given.no_wiggles)

    how = {"workers": given.workers, "folder": folder / "fits", "tests_shape": True}
    campaign = Campaign(spec, mocks, threshold=given.threshold, **how)
    campaign.save(folder / "mocks.csv", given.force)
    result = Calibration.of(campaign)
    write_text(paths[0], json.dumps({"written_by": mark} | result.summary(), indent=2) + "\n")
    save_figure(stamped(result.figure(), spec.blinding), paths[1], mark)
    print(result)
    if len(spec.tracers) > 1 and given.mocks:
        print(f"Correlations in the {sum(campaign.table['problems'] == '')} mocks with no problem:")
        print(campaign.correlation.to_string(float_format="{:+.2f}".format))
    if given.mean:
        print(campaign.fit_mean(given.mean))
    print(f"Wrote mocks.csv, calibration.json and calibration.pdf in {folder}")
