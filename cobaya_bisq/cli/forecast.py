"""Print the errors that a survey of this volume, density, bias and redshift can expect."""

import argparse

from cobaya_bisq.cli import add_settings, settings

_SURVEY = {
    "volume": "in (Gpc/h)³",
    "density": "the number density, in (h/Mpc)³",
    "bias": "the linear bias",
    "z": "the redshift",
}


def configure(parser: argparse.ArgumentParser) -> None:
    for name, meaning in _SURVEY.items():
        parser.add_argument(f"--{name}", type=float, required=True, help=meaning)
    add_settings(parser, "any other argument of cobaya_bisq.forecast, such as reconstruction=none")


def run(arguments: argparse.Namespace) -> None:
    from cobaya_bisq.analysis.forecast import forecast

    print(forecast(**settings(arguments) | {name: getattr(arguments, name) for name in _SURVEY}))
