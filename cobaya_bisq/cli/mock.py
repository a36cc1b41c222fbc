"""Make a survey-like measurement with a Gaussian covariance and known truth."""

import argparse
from pathlib import Path

from cobaya_bisq.cli import add_settings, settings
from cobaya_bisq.errors import BisqError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, help="where to write xi.txt or pk.txt, and covariance.txt"
    )
    add_settings(
        parser,
        "a setting, as in YAML: cosmology, z, bias, volume, density, reconstruction, smoothing, "
        "sigma_perp, sigma_par, sigma_s, q, alpha_ap, observable, ells, s_range, k_range, "
        "bin_width, wiggles, noise or seed",
    )
    parser.add_argument("--force", action="store_true", help="replace files that are there")


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.mocks.survey import Survey, make_mock

    survey = Survey.parse(settings(arguments))
    for name in (f"{survey.observable}.txt", "covariance.txt"):
        if (arguments.folder / name).exists() and not arguments.force:
            raise BisqError(f"{arguments.folder / name} exists. Give --force to replace it.")
    mock = make_mock(survey)
    print("Wrote {} and {}".format(*mock.save(arguments.folder)))
    print("Truth:", ", ".join(f"{name} = {value:g}" for name, value in mock.truth.items()))
