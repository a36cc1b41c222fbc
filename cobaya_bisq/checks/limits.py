"""Where the bounds of priors cut a cosmology: its limits, and whether the data measure it at all.

All draws are of equal weight.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Columns, Flags, central_steps, differences
from cobaya_bisq.checks.policy import COSMOLOGY, Problem
from cobaya_bisq.checks.priors import EDGE_SHARE, EDGE_STEP, at_edges, half_width
from cobaya_bisq.cosmology.emulator import COSMOLOGY as EMULATED
from cobaya_bisq.spec import Spec

_UNRELATED = 0.1  # a correlation that changes an error by half a per cent
_OPPOSITE = -0.3  # the cosine between two cuts, seen from the middle of the posterior
_UNSEEN = 0.05  # in σ of the data, over the width of the priors


class Cut(NamedTuple):
    """A step of `name` towards this `side`, −1 or 1, takes these `draws` out of the priors.

    `bound` is the end of its own prior, or None if it is a bound on several that cuts.
    """

    name: str
    side: int
    bound: float | None
    draws: Flags


class Limit(NamedTuple):
    """The parameter lies below these values if it `is_upper`, and else above them."""

    is_upper: bool
    at_68: float
    at_95: float
    bound: float  # the end of its prior, on the other side

    @property
    def sign(self) -> str:
        return "<" if self.is_upper else ">"


def cuts_of(spec: Spec, draws: Columns, leniency: float = 1.0) -> list[Cut]:
    """Of the sampled cosmological parameters."""
    cuts, priors = [], spec.priors
    for name in [name for name in spec.cosmological if name in priors.sampled]:
        step, prior = EDGE_STEP * half_width(draws[name]), priors.sampled[name]
        ends = zip((-1, 1), (prior.low, prior.high), at_edges(priors, draws, name), strict=True)
        for side, end, flags in ends:
            if flags.mean() > leniency * EDGE_SHARE:
                is_own = np.mean(side * (end - draws[name]) < step) > flags.mean() / 2
                cuts.append(Cut(name, side, end if is_own else None, flags))
    return cuts


def unmeasured(spec: Spec, draws: Columns, cuts: Collection[Cut]) -> set[str]:
    """The parameters that fill their priors and bear on no other, as h does on supernovae."""
    sampled = _deciding(spec)
    filled = {name for name in sampled if sum(cut.name == name for cut in cuts) == 2}
    if not any(spec.priors.sampled[name].is_flat for name in {*sampled} - filled):
        return set()
    # A narrow prior would hide how a parameter bears on the others.
    usual = {name: EMULATED.get(name, {}).get("prior", {}) for name in filled}
    wide = {
        n for n, p in usual.items() if "min" in p and np.ptp(draws[n]) > (p["max"] - p["min"]) / 2
    }
    return {name for name in wide if related(name, sampled, draws) == {name}}


def related(name: str, others: Collection[str], draws: Columns) -> set[str]:
    return {n for n in others if abs(np.corrcoef(draws[name], draws[n])[0, 1]) > _UNRELATED}


def problems_of_cosmology(spec: Spec, draws: Columns, leniency: float) -> Iterator[Problem]:
    """The emulator's is not measured if the posterior runs from one bound to an opposite one."""
    for name, term in spec.cosmology_terms.items():
        margins = term.margins(term.emulation(draws)) if term.emulation else []
        if any(np.mean(m < EDGE_STEP * half_width(m)) > leniency * EDGE_SHARE for m in margins):
            yield Problem(
                "prior_edge",
                f"AT A GRID'S EDGE: the cosmology is cut off where the grid of {name} ends. Check "
                "its redshift and its quantity, give a wider one, or leave it out.",
                (COSMOLOGY,),
            )
        for other, value in term.assumes.items():
            if other in draws and not np.allclose(draws[other], value, rtol=1e-3):
                yield Problem(
                    "wrong_settings",
                    f"WRONG SETTINGS: the default of {name} was made for {other} = {value:g}, and "
                    "is far too narrow for any other. Give it the `names`, `mean` and `covariance` "
                    "of a CMB chain of your model.",
                    (COSMOLOGY,),
                )
    cuts = cuts_of(spec, draws, leniency)
    idle = unmeasured(spec, draws, cuts)
    usual = [name for name in _deciding(spec) if name not in idle]
    names = [*usual, *sorted(spec.priors.sampled_dependencies(*spec.own_parameters) - {*usual})]
    cuts = [cut for cut in cuts if cut.name in names]
    scaled = np.array([(draws[n] - draws[n].mean()) / draws[n].std() for n in names])
    offsets = [scaled[:, cut.draws].mean(axis=1) for cut in cuts]
    ends = {
        cut.name: None
        for (first, a), (second, b) in itertools.combinations(zip(cuts, offsets, strict=True), 2)
        if first.name == second.name or a @ b < _OPPOSITE * np.linalg.norm(a) * np.linalg.norm(b)
        if first.name in usual or second.name in usual
        for cut in (first, second)
    }
    if ends:
        yield Problem(
            "prior_edge",
            f"AT A PRIOR'S EDGE: the posterior is cut off at both ends, by the priors of "
            f"{' and '.join(ends)}, so these data alone do not measure the cosmology. Add other "
            "redshifts, widen those priors, or give Gaussian ones.",
            (COSMOLOGY,),
        )
    elif not spec.unbatched and (degenerate := [*_degenerate(spec, usual)]):
        yield Problem(
            "prior_edge",
            f"AT A PRIOR'S EDGE: the data see only a combination of {', '.join(degenerate)}, so "
            "their priors alone bound each. Add other data, or fix one.",
            (COSMOLOGY,),
        )


def _degenerate(spec: Spec, names: Collection[str]) -> Iterator[str]:
    """Those with flat priors that can change together, and leave every residual as it is."""
    for part in spec.posterior.independent_parts:
        flat = {n: a for a, (n, p) in enumerate(part.priors.sampled.items()) if p.is_flat}
        flat = {name: flat[name] for name in names if name in flat}
        # An external prior has no residuals, and may be what measures them.
        if len(flat) < 2 or part.priors.late or part.priors.bearing_on(*flat):
            continue
        steps = central_steps(len(part.priors))
        moved = part.expand({"x": part.peaks[0].x + steps})
        if len(moved.get("residuals", ())) == len(steps):
            slopes = differences(moved["residuals"])
            slopes[:, [*flat.values()]] = 0  # which are their own priors' pulls
            directions, seen, _ = np.linalg.svd(slopes, full_matrices=False)
            shares = np.sum(directions[:, seen < _UNSEEN] ** 2, axis=1)
            yield from (name for name, axis in flat.items() if 0.01 < shares[axis] < 0.99)


def _deciding(spec: Spec) -> list[str]:
    """The neutrinos' mass and a user's own parameters may well be unknown."""
    usual = {*spec.emulation.inputs} - {*spec.own_parameters, "m_nu"} if spec.emulation else ()
    return sorted(spec.priors.sampled_dependencies(*usual))
