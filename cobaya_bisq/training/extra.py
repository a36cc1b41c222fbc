"""The check that the `train` extra is installed."""

from importlib.util import find_spec

from cobaya_bisq.errors import BisqError


def require(*modules: str) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise BisqError(
            f"This needs {', '.join(missing)}, from the `train` extra. "
            "In a checkout of cobaya_bisq, run: pip install '.[train]'"
        )
