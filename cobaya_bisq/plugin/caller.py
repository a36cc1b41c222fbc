"""What Cobaya knows but tells no component: the whole input, the model, the output and `post`.

Each is read from the Cobaya function that is calling us. If a version of Cobaya has renamed that
function or its variable, the run stops, since it would otherwise go on without our checks.
"""

import inspect
import pkgutil
import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any

import cobaya

from cobaya_bisq.errors import BisqError

RUN, POST, GET_MODEL = "cobaya.run:run", "cobaya.post:post", "cobaya.model:get_model"
UPDATE_INFO, MODEL = "cobaya.input:update_info", "cobaya.model:Model.__init__"
MINIMISE = "cobaya.samplers.minimize.minimize:Minimize.run"


def frame_of(*functions: str) -> FrameType | None:
    """The innermost call of any of these functions that is under way."""
    codes, frame = [_code(function) for function in functions], sys._getframe(1)
    while not any(frame.f_code is code for code in codes):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return frame


def variable(frame: FrameType | None, name: str) -> Any:
    """A local variable of that call, or None if there is no such call."""
    if frame is not None and name not in frame.f_locals:
        raise _changed(f"`{name}` in {frame.f_code.co_qualname}")
    return frame and frame.f_locals[name]


def post() -> FrameType | None:
    """The call of `post`, if it is that which is building the model."""
    return frame if (frame := frame_of(POST)) is frame_of(RUN, POST, GET_MODEL) else None


def output() -> Any:
    """The Output of the run that is building the model, if it writes files."""
    is_run = (frame := frame_of(RUN)) is frame_of(RUN, POST, GET_MODEL)
    return (variable(frame, "out") or None) if is_run else None


@cache
def _code(function: str) -> CodeType:
    try:
        return inspect.unwrap(pkgutil.resolve_name(function)).__code__
    except (AttributeError, ImportError):
        raise _changed(function) from None


def _changed(what: str) -> BisqError:
    return BisqError(
        f"Cobaya {cobaya.__version__} has no {what}, on which cobaya_bisq relies. Update "
        "cobaya_bisq, or install a version of Cobaya that it lists."
    )
