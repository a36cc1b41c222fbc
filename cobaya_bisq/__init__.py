"""Model-agnostic BAO inference for Cobaya."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cobaya_bisq.analysis.blinding import blind as blind
    from cobaya_bisq.analysis.blinding import unblind as unblind
    from cobaya_bisq.analysis.campaign import fit_mocks as fit_mocks
    from cobaya_bisq.analysis.forecast import forecast as forecast
    from cobaya_bisq.basis import Basis as Basis
    from cobaya_bisq.errors import BisqError as BisqError
    from cobaya_bisq.measurement import Measurement as Measurement
    from cobaya_bisq.report.robustness import robustness as robustness
    from cobaya_bisq.result.chain import Chain as Chain
    from cobaya_bisq.result.comparison import compare as compare
    from cobaya_bisq.result.result import Result as Result
    from cobaya_bisq.result.result import fit as fit

# Imported on first use, so that `bisq --help` pays for neither SciPy nor Cobaya.
_MODULES = {
    "Basis": "basis",
    "BasisTheory": "plugin.theory",
    "BisqError": "errors",
    "Chain": "result.chain",
    "ImportanceSampler": "plugin.sampler",
    "Measurement": "measurement",
    "Result": "result.result",
    "blind": "analysis.blinding",
    "compare": "result.comparison",
    "fit": "result.result",
    "fit_mocks": "analysis.campaign",
    "forecast": "analysis.forecast",
    "robustness": "report.robustness",
    "unblind": "analysis.blinding",
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    modules = _MODULES if name in _MODULES or not name[:1].isupper() else _likelihoods()
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{modules[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES | _likelihoods())


def _likelihoods() -> dict[str, str]:
    """Each observable has one, and so has each term of a cosmology."""
    modules = {"clustering": "plugin.likelihood", "cosmology": "plugin.distances"}
    kinds = import_module(f"{__name__}.spec.kinds").kinds()
    return {name: modules[kind.role] for name, kind in kinds.items() if kind.role in modules}
