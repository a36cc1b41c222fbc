"""Model-agnostic BAO inference for Cobaya."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cobaya_bisq.basis import Basis
    from cobaya_bisq.errors import BisqError
    from cobaya_bisq.likelihood import XiLikelihood
    from cobaya_bisq.measurement import Measurement
    from cobaya_bisq.theory import BasisTheory

__all__ = ["Basis", "BasisTheory", "BisqError", "Measurement", "XiLikelihood"]

# Imported on first use, so that `bisq --help` pays for neither SciPy nor Cobaya.
_MODULES = {
    "Basis": "basis",
    "BasisTheory": "theory",
    "BisqError": "errors",
    "Measurement": "measurement",
    "XiLikelihood": "likelihood",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
