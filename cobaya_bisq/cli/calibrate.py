"""Fit many mocks with your own settings, and report bias, pulls and coverage."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_force, add_settings, add_threshold, settings
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import add_workers_option


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, help="your input for cobaya-run")
    parser.add_argument(
        "-n", "--count", type=int, help="how many mocks (default: 200, or all files)"
    )
    parser.add_argument("--output", type=Path, help="the folder (default: CONFIG_calibration)")
    parser.add_argument("-p", "--packages-path", help="Cobaya's packages folder")
    add_workers_option(parser)
    add_threshold(parser)
    add_force(parser)
    drawn = parser.add_argument_group("mocks drawn from CLASS spectra, the default")
    drawn.add_argument("--seed", type=int, default=0)
    drawn.add_argument("--no-wiggles", action="store_true", help="take the acoustic feature out")
    drawn.add_argument(
        "--fiducial", action="store_true", help="one cosmology for all, which needs no CLASS"
    )
    drawn.add_argument(
        "--beyond", action="store_true", help="cosmologies of the kinds in the prior's smooth block"
    )
    files = parser.add_argument_group("your own mocks")
    files.add_argument("--mocks", nargs="+", metavar="FILE", help="files, a folder, or a stack")
    add_settings(
        files, "a true value, such as r_lp=96.65, or a reading option, such as covariance_key=post"
    )


def run(arguments: argparse.Namespace) -> None:
    import json

    from cobaya.mpi import set_mpi_disabled

    from cobaya_bisq.analysis.calibration import JUDGED, calibrate
    from cobaya_bisq.files import claim, save_figure, write_text
    from cobaya_bisq.mocks import ensemble
    from cobaya_bisq.physics.spectrum import fiducial_spectrum
    from cobaya_bisq.report.calibration import calibration_figure
    from cobaya_bisq.spec import resolve
    from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube
    from cobaya_bisq.training.sampling import like_the_prior

    if arguments.count is not None and arguments.count < 2:
        raise BisqError(f"--count is {arguments.count}. A calibration needs at least two mocks.")
    workers = arguments.workers
    set_mpi_disabled()  # ranks fit separate mocks, and must not join in one run
    spec = resolve(arguments.config, {"packages_path": arguments.packages_path})
    spec.require_batched()
    if spec.has_cosmology:
        raise BisqError("A calibration judges the distances themselves. Set `spectrum: free`.")
    posterior = spec.posterior
    folder = arguments.output or arguments.config.with_name(f"{arguments.config.stem}_calibration")
    paths = [folder / "calibration.json", folder / "calibration.pdf"]
    mark = claim(paths, "calibration", [(arguments.config, "")], arguments.force)

    if arguments.mocks:
        given = settings(arguments)
        judged = [tracer.name(base) for tracer in spec.tracers for base in JUDGED]
        truth = {name: given.pop(name) for name in judged if name in given}
        if not all(isinstance(value, int | float) for value in truth.values()):
            raise BisqError(f"A true value must be a number, but they are {truth}.")
        source = arguments.mocks if len(arguments.mocks) > 1 else arguments.mocks[0]
        realisations = ensemble.from_files(posterior, source, truth, **given)[: arguments.count]
    else:
        if arguments.option:
            raise BisqError("--option goes with --mocks.")
        count = arguments.count or 200
        spectra = [fiducial_spectrum()] * count
        if arguments.beyond:
            basis = spec.tracers[0].shape.prior.basis
            spectra = compute_spectra(like_the_prior(basis, count, arguments.seed), workers=workers)
        elif not arguments.fiducial:
            spectra = compute_spectra(latin_hypercube(count, [arguments.seed, 1]), workers=workers)
        wiggles = not arguments.no_wiggles
        realisations = ensemble.from_spectra(posterior, spectra, arguments.seed, wiggles)

    result = calibrate(spec, realisations, folder / "fits", workers, arguments.threshold)
    write_text(paths[0], json.dumps({"written_by": mark} | result.summary(), indent=2) + "\n")
    save_figure(calibration_figure(result), paths[1], mark)
    print(f"{result}\nWrote calibration.json and calibration.pdf in {folder}")
