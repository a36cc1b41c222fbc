"""Physics that multiplies the linear P(k), and so needs no run of CLASS of its own."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

# Lengths are in Mpc/h. Each effect is off until its first parameter is set.
DEFAULTS = {
    "step": 0.0,  # the relative change of power above k_step
    "log10_k_step": -1.0,
    "step_power": 2.0,  # 2 is the growth that a force of finite range gives
    "linear_amplitude": 0.0,
    "linear_frequency": 100.0,
    "linear_phase": 0.0,
    "log_amplitude": 0.0,
    "log_frequency": 10.0,
    "log_phase": 0.0,
    "feature_damping": 2.5,  # less than any survey's smearing; without it ξ_lin has a cusp
}
_PIVOT = 0.05 / 0.6737  # h/Mpc

_FUNCTIONS = {
    n: getattr(np, n) for n in ("exp", "log", "log10", "sqrt", "sin", "cos", "tanh", "abs")
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def factor(k: Array, cosmology: Mapping[str, Any]) -> Array:
    """A step, oscillations in k and in ln k, and the user's own formula `factor`."""
    p = DEFAULTS | dict(cosmology)
    step = p["step"] / (1 + (10 ** p["log10_k_step"] / k) ** p["step_power"])
    linear = p["linear_amplitude"] * np.sin(p["linear_frequency"] * k + p["linear_phase"])
    log = p["log_amplitude"] * np.sin(p["log_frequency"] * np.log(k / _PIVOT) + p["log_phase"])
    total = (1 + step) * (1 + (linear + log) * np.exp(-0.5 * (k * p["feature_damping"]) ** 2))
    if "factor" in p:
        names = {n.removeprefix("factor."): v for n, v in p.items() if n.startswith("factor.")}
        total = total * evaluate(cosmology["factor"], names | {"k": k, "pi": np.pi})
    if not np.all(np.isfinite(total) & (total > 0)):
        raise BisqError(
            f"The factor on P(k) is not positive and finite at every k for {cosmology}."
        )
    return total


def evaluate(formula: str, names: Mapping[str, Any]) -> Any:
    """Arithmetic alone: a recipe travels inside basis files, so it must not be able to run code."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return np.float64(number)
            case ast.Name(name) if name in names:
                return names[name]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](value(argument))
        raise BisqError(
            f"`factor` holds {ast.unparse(node)}. It may use numbers, + - * / **, the names "
            f"{', '.join(names)}, and the functions {', '.join(_FUNCTIONS)}."
        )

    try:
        with np.errstate(all="ignore"):
            return value(ast.parse(formula.strip(), mode="eval").body)
    except SyntaxError as error:
        raise BisqError(f"`factor: {formula}` is not a formula: {error.msg}.") from None
