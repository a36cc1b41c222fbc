"""What cutting ξ_lin to the range of a basis does to the smeared ξ_0(s|σ)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import simpson

from cobaya_bisq.arrays import Array

S_RANGE = (65.0, 120.0)
SMEARINGS = (4.0, 6.0, 8.0, 10.0, 12.0)


class Truncation(NamedTuple):
    """The largest error over S_RANGE at one smearing, as a fraction."""

    sigma: float
    of_value: float
    of_maximum: float  # in s²ξ_0


def smear(
    xi: Callable[[Array], Array], r_range: tuple[float, float], s: Array, sigma: float
) -> Array:
    """The paper's equation 2.2, with the integral running over `r_range` only."""
    r = np.linspace(*r_range, 4001)
    near, far = (np.exp(-0.5 * ((r + sign * s[:, None]) / sigma) ** 2) for sign in (-1, 1))
    return simpson(r * xi(r) * (near - far), x=r) / (np.sqrt(2 * np.pi) * sigma * s)


def truncation_errors(
    xi: Callable[[Array], Array],
    r_range: tuple[float, float] = (30.0, 150.0),
    smearings: Sequence[float] = SMEARINGS,
) -> list[Truncation]:
    s = np.linspace(*S_RANGE, 111)
    rows = []
    for sigma in smearings:
        exact = smear(xi, (0.01, S_RANGE[1] + 10 * sigma), s, sigma)
        error = np.abs(smear(xi, r_range, s, sigma) - exact)
        of_maximum = (s**2 * error).max() / np.abs(s**2 * exact).max()
        rows.append(Truncation(sigma, float((error / np.abs(exact)).max()), float(of_maximum)))
    return rows


def format_truncation(rows: Sequence[Truncation], r_range: tuple[float, float]) -> str:
    title = "Largest error in % of ξ_0(s|σ) for s in [{:g}, {:g}], from cutting r to [{:g}, {:g}]"
    lines = [title.format(*S_RANGE, *r_range), f"{'σ':>6}{'of its value':>16}{'of max s²ξ_0':>16}"]
    lines += [f"{sigma:>6g}{100 * a:>16.3f}{100 * b:>16.3f}" for sigma, a, b in rows]
    return "\n".join(lines)
