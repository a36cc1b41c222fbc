"""What the name of a column, an array or a file says about its content."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from cobaya_bisq.errors import BisqError

_POLE_NAMES = {"mono": 0, "quad": 2, "hexa": 4, "hex": 4}
_POLE = "(?P<pole>mono|quad|hexa|hex)(?:pole|[ru]+pole|decapole)?"
_S = "(?:s|r|sep|separations?|scales?|radius|dist|distance)"
_BIN = f"(?:{_S}?(?:bin)?)"
_XI = "(?:xi|corr|correlation|correlationfunction|cf|2pcf|values?|multipoles|poles)"
_VALUE = f"(?:{_XI}[sr]?(?:l|ell)?(?P<ell>\\d)?|{_XI}?{_POLE})"
_ERROR = "(?:errors?|errs?|sigma|sig|stddev|stdev|std|sd|unc|uncertainty|delta|e|d)"
_SQUARED = "[sr](?:2|sq|squared)"
_INVERSE = "(?:inv(?:erse)?cov(?:ariance)?|cov(?:ariance)?(?:inv(?:erse)?|1)|[ic]inv|icov|invc|c1"
_INVERSE += "|precision|prec|inverse)"

# The first that fits the whole name wins.
_KINDS = {
    "s": f"{_S}(?:bins?)?|{_BIN}(?:mid|middle|midpoint|cen|cent|cent(?:er|re)s?)|[sr]c",
    "s_avg": f"{_S}(?:avg|av|ave|average|mean|eff)|(?:avg|mean){_S}",
    "s_low": f"{_BIN}(?:lo|low|lower|min|left|start)(?:edge)?",
    "s_high": f"{_BIN}(?:hi|high|up|upper|max|right|end)(?:edge)?",
    "edges": f"{_BIN}edges",
    "ell": "ls?|ells?|multipole|pole|order",
    "space": "space",
    "foreign": "(?:k|mu|rp|pi|theta)(?:mid|avg|eff|cen)?|wp|pk?\\d|pk",
    "cov": "(?:c|cov|covar|covariance|covmat)(?:matrix|ij)?",
    "inverse": f"{_INVERSE}(?:matrix|ij)?",
    "skip": "skip|.*(?:model|fit|theory).*",
    "scaled": f"{_SQUARED}(?:x|times)?{_XI}.*|{_SQUARED}{_POLE}|{_XI}\\d?(?:x|times)?{_SQUARED}",
    "err": f"{_ERROR}(?:of|on)?(?:{_VALUE}|(?P<bare>\\d))?",
    "err_after": f"{_VALUE}{_ERROR}",
    "var": f"var(?:iance)?(?:{_VALUE}|(?P<bare>\\d))?",
    "xi": _VALUE,
    "xi_qualified": f"(?:(?:xi|corr)(?P<ell>\\d)|{_POLE})(?P<rest>[a-z]+)",
}
_SIDES = {"": 0, "i": 0, "1": 0, "a": 0, "row": 0, "j": 1, "2": 1, "b": 1, "col": 1, "prime": 1}
_LIST_KINDS = {"index": "|index|idx|ind|bin", **{k: _KINDS[k] for k in ("s", "ell", "space")}}

_MENTION = re.compile(
    f"(?<![a-z])(?:{_POLE}(?![a-z])|"
    "(?:xi|ell|l|ell_|(?:ell|l) *= *)(?P<ell>[024])(?!\\.?\\d|pcf|pt|d))"
)
_PER_H = re.compile(
    r"mpc[\W_]*(per[\W_]*|little)?h(?![a-z]|\s*=)|(?<![a-z])h[\W_]*(1|inv)?[\W_]*(\w*rm\W*)?mpc"
)
_BARE_MPC = re.compile(r"(?<![\d/])(?<!\d )mpc")


class Role(NamedTuple):
    """`kind` is a key of `_KINDS`, or "" for a name that means nothing here."""

    kind: str
    ell: int | None = None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("ξ", "xi").replace("σ", "sigma")


def _letters(name: str) -> str:
    text = re.sub(r"^\d+[:.]|\\(math)?rm|[(\[][sr][)\]]", "", _folded(name))
    text = re.sub(
        r"[(\[][^(\[]*(mpc|unit|dimensionless).*|([\W_]+in)?[\W_]+(h\W*1?\W*)?mpc.*", "", text
    )
    return re.sub(r"[^a-z\d]", "", text.replace("'", "prime"))


@lru_cache(maxsize=1024)
def role_of(name: str) -> Role:
    letters = _letters(name)
    for kind, pattern in _KINDS.items():
        if match := re.fullmatch(pattern, letters):
            found = match.groupdict()
            digit = found.get("ell") or found.get("bare")
            ell = int(digit) if digit else _POLE_NAMES.get(found.get("pole") or "")
            return Role(kind.removesuffix("_after").removesuffix("_qualified"), ell)
    return Role("")


def list_role_of(name: str) -> tuple[str, int]:
    """The kind of a long list's column, and its side: 0 for the matrix's row, 1 for its column."""
    letters = _letters(name)
    if (kind := role_of(name).kind) in ("cov", "inverse"):
        return kind, 0
    if letters in ("value", "val"):
        return "value", 0
    for kind, pattern in _LIST_KINDS.items():
        match = re.fullmatch(f"(?:{pattern})({'|'.join(_SIDES)}|column)", letters)
        if match and letters:
            return kind, _SIDES.get(match[1], 1)
    return "", 0


def ells_mentioned(text: str) -> tuple[int, ...]:
    """The multipoles that a comment or a file's name speaks of, in its order."""
    found = [
        int(match["ell"]) if match["ell"] else _POLE_NAMES[match["pole"]]
        for match in _MENTION.finditer(_folded(text))
    ]
    return tuple(dict.fromkeys(found))


def mentions_inverse(text: str) -> bool:
    pattern = (
        r"(?<![a-z])(inv(erse|erted)?|icov|cinv|precision)(?![a-z])|inv(erse)?cov|covinv|\^\W?-1"
    )
    return bool(re.search(pattern, re.sub(r"h\^\W?-1", "", _folded(text))))


def require_unit(comments: str, units: str | None, name: str) -> None:
    """Refuse a file whose own words contradict the unit in which it would be read."""
    for line in reversed(_folded(comments).splitlines()):
        if _PER_H.search(line):
            if units == "Mpc":
                raise BisqError(f"{name} says that it is in Mpc/h. Remove `units: Mpc` and `h`.")
            return
        if _BARE_MPC.search(line):
            if units is None:
                raise BisqError(
                    f"{name} says that it is in Mpc. Give `units: Mpc` and the fiducial `h`, or "
                    "`units: Mpc/h` if its header is wrong."
                )
            return
