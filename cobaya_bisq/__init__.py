"""Model-agnostic BAO inference for Cobaya."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cobaya_bisq.analysis.forecast import forecast
    from cobaya_bisq.basis import Basis
    from cobaya_bisq.errors import BisqError
    from cobaya_bisq.measurement import Measurement
    from cobaya_bisq.plugin.distances import DistanceLikelihood
    from cobaya_bisq.plugin.likelihood import JointLikelihood, PkLikelihood, XiLikelihood
    from cobaya_bisq.plugin.sampler import ImportanceSampler
    from cobaya_bisq.plugin.theory import BasisTheory
    from cobaya_bisq.report.robustness import robustness
    from cobaya_bisq.result.chain import Chain
    from cobaya_bisq.result.fit import fit
    from cobaya_bisq.result.result import Result

__all__ = [
    "Basis",
    "BasisTheory",
    "BisqError",
    "Chain",
    "DistanceLikelihood",
    "ImportanceSampler",
    "JointLikelihood",
    "Measurement",
    "PkLikelihood",
    "Result",
    "XiLikelihood",
    "fit",
    "forecast",
    "robustness",
]

# Imported on first use, so that `bisq --help` pays for neither SciPy nor Cobaya.
_MODULES = {
    "Basis": "basis",
    "BasisTheory": "plugin.theory",
    "BisqError": "errors",
    "Chain": "result.chain",
    "DistanceLikelihood": "plugin.distances",
    "ImportanceSampler": "plugin.sampler",
    "JointLikelihood": "plugin.likelihood",
    "Measurement": "measurement",
    "PkLikelihood": "plugin.likelihood",
    "Result": "result.result",
    "XiLikelihood": "plugin.likelihood",
    "fit": "result.fit",
    "forecast": "analysis.forecast",
    "robustness": "report.robustness",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
