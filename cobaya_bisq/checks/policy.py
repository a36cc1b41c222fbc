"""The one rule for what may be quoted. Whatever is printed, drawn or exported asks it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.parameters import QUOTED

# What a problem can withhold, beside a tracer's parameters by their names without a prefix.
CURVES, COSMOLOGY, SHAPE_TEST = "curves of ξ_lin", "cosmology", "shape test"
DETECTION, EVIDENCE = "detection", "evidence"
POSTERIOR = (*QUOTED, CURVES, COSMOLOGY, SHAPE_TEST)


class Problem(NamedTuple):
    """`name` is one of PROBLEMS. It `withholds` these subjects, unless it is `allowed`."""

    name: str
    sentence: str
    withholds: tuple[str, ...]
    allowed: bool = False

    def __str__(self) -> str:
        if self.allowed:
            return f"{self.sentence} QUOTED ALL THE SAME, by request (allow {self.name})."
        return f"{self.sentence} [{self.name}]"


@dataclass(frozen=True)
class Policy:
    """The problems of a result, or of a part of it. Those named in `allow` withhold nothing.

    `own` are those that were found in this part, and `inherited` those of what it rests on.
    """

    allow: frozenset[str]
    own: tuple[Problem, ...] = ()
    inherited: tuple[Problem, ...] = ()

    @classmethod
    def allowing(cls, names: str | Collection[str]) -> Self:
        allow = frozenset([names] if isinstance(names, str) else names)
        for unknown in sorted(allow - set(PROBLEMS)):
            raise BisqError(f"There is no problem `{unknown}`. Choose from: {', '.join(PROBLEMS)}.")
        return cls(allow)

    def of_part(self, inherited: Iterable[Problem] = ()) -> "Policy":
        return Policy(self.allow, (), (*self.inherited, *self.own, *inherited))

    def adding(self, problems: Iterable[Problem]) -> "Policy":
        judged = (problem._replace(allowed=problem.name in self.allow) for problem in problems)
        return Policy(self.allow, (*self.own, *judged), self.inherited)

    def until_withheld(self, checks: Iterable[Iterable[Problem]]) -> "Policy":
        """With each check's problems in turn, until r_d is withheld: a problem that a graver one
        explains would only mislead."""
        policy = self
        for check in checks:
            if not Policy(policy.allow, policy.own).withholds("r_d"):
                policy = policy.adding(check)
        return policy

    def bearing_on(self, *subjects: str) -> list[Problem]:
        """Allowed ones too, since whatever is quoted in spite of them must say so."""
        return [p for p in (*self.inherited, *self.own) if set(subjects) & set(p.withholds)]

    def withholds(self, *subjects: str) -> bool:
        return not all(problem.allowed for problem in self.bearing_on(*subjects))


def require_allowed(problems: Iterable[tuple[object, Problem]]) -> None:
    """Refuse an export. Each problem comes with the name of what has it."""
    if refusals := [f"{owner}: {problem}" for owner, problem in problems if not problem.allowed]:
        raise BisqError("\n".join([*refusals, "Nothing was exported."]))
