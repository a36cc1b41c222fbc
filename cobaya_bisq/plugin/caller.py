"""What Cobaya knows but tells no component: the whole input, the output, the sampler and `post`.

Each is read from the Cobaya function that is calling us. The bound on Cobaya's version guards this.
"""

import sys
from types import FrameType
from typing import Any


def whole_input() -> dict[str, Any] | None:
    """The input whose defaults are being filled in, unless it is only what `post` adds."""
    found = _locals("cobaya.input", "update_info")
    return found["input_info"] if found.get("add_aggr_chi2") else None


def run_output() -> Any:
    """The Output of the `cobaya.run` that is being set up, if it writes files."""
    return _locals("cobaya.run", "run").get("out") or None


def post_input() -> tuple[list[Any], dict[str, Any]]:
    """The collections that `post` is about to reweight, and the input that they are to follow."""
    found = _locals("cobaya.post", "post")
    return found.get("in_collections", []), found.get("out_combined", {})


def minimiser() -> Any:
    """The minimiser that is asking for a point, if one is."""
    return _locals("cobaya.samplers.minimize.minimize", "run").get("self")


def _locals(module: str, function: str | None = None) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if frame.f_globals.get("__name__") == module and function in (None, frame.f_code.co_name):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
