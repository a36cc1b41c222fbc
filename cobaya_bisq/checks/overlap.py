"""Data that would count twice, be they combined in a fit or in an export."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from cobaya_bisq.checks.policy import POSTERIOR, Problem
from cobaya_bisq.inference.holding import SAME_REDSHIFT, SUPERNOVAE, Holding, share_galaxies


def of_overlap(
    holdings: Iterable[Holding],
    word: str,
    correlated: Collection[frozenset[str]] = (),
    other_remedy: str = "",
) -> Iterator[Problem]:
    """One problem for each cause. `word` is how a user says that samples are independent.

    `correlated` are the pairs of names whose correlation the user has given.
    """
    causes = {
        _are_same: "hold the same data, which would count twice. Leave one out",
        _share_supernovae: "are compilations of supernovae, which share many. Leave one out or, "
        f"if these share none, {word}",
        lambda a, b: share_galaxies(a.bin, b.bin): "are bins of one survey that share galaxies. "
        "Leave one out, or export them with their --correlation",
        _may_share_galaxies: "lie at one redshift with no joint covariance, so they may be the "
        "same galaxies, as before and after reconstruction, or in ξ and P(k). Leave one out, give "
        f"their covariance, or, if they share none, {word}",
    }
    pairs: dict[str, list[str]] = {}
    for first, second in itertools.combinations(holdings, 2):
        if first.covariance is not None and first.covariance == second.covariance:
            continue
        is_known = frozenset([first.name, second.name]) in correlated
        tests = [_are_same] if is_known else causes
        if test := next((test for test in tests if test(first, second)), None):
            pairs.setdefault(causes[test], []).append(f"{first.name} and {second.name}")
    for cause, (pair, *others) in pairs.items():
        more = f" So do {len(others)} more pairs." if len(others) > 1 else ""
        more = f" So do {others[0]}." if len(others) == 1 else more
        yield Problem("overlap", f"OVERLAP: {pair} {cause}.{more}{other_remedy}", POSTERIOR)


def _are_same(first: Holding, second: Holding) -> bool:
    if first.origin is not None and first.origin == second.origin:
        return True
    return len(first.marks & second.marks) > min(len(first.marks), len(second.marks)) / 4


def _share_supernovae(first: Holding, second: Holding) -> bool:
    return share_galaxies(first.bin, second.bin) and SUPERNOVAE in (first.bin or ())


def _may_share_galaxies(first: Holding, second: Holding) -> bool:
    are_halves = first.sky is not None and first.sky == second.sky
    if (first.is_independent and second.is_independent) or are_halves or not (first.z and second.z):
        return False
    return abs(first.z - second.z) < SAME_REDSHIFT
