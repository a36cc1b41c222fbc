"""What a column's name means, and which reading free words contradict."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from cobaya_bisq.errors import BisqError

# Those that files can hold here. Other observables have readers of their own.
OBSERVABLES = ("xi", "pk")
_POLES = {"mono": 0, "quad": 2, "hexa": 4, "hex": 4}
_POLE = "(?P<pole>mono|quad|hexa|hex)(?:pole|[ru]+pole|decapole)?"
_ERROR = "(?:errors?|errs?|sigma|sig|stddev|stdev|std|sd|unc|uncertainty|delta|e|d)"
_INVERSE = "inv(?:erse)?cov(?:ariance)?|cov(?:ariance)?(?:inv(?:erse)?|1)|[ic]inv|icov|invc|c1"
_SIDES = {"": 0, "i": 0, "1": 0, "a": 0, "row": 0, "j": 1, "2": 1, "b": 1, "col": 1, "prime": 1}


def _patterns(x: str, y: str, times: str) -> dict[str, str]:
    """For these names of the scale, the value, and the factor that plots put before it."""
    value, bin_ = f"(?:{y}[srk]?(?:l|ell)?(?P<ell>\\d)?|{y}?{_POLE})", f"{x}?(?:bin)?"
    return {
        "centre": f"{x}(?:bins?)?|{bin_}(?:mid|middle|midpoint|cen|cent|cent(?:er|re)s?)|{x}c",
        "mean": f"{x}(?:avg|av|ave|average|mean|eff)|(?:avg|mean){x}",
        "low": f"{bin_}(?:lo|low|lower|min|left|start)(?:edge)?",
        "high": f"{bin_}(?:hi|high|up|upper|max|right|end)(?:edge)?",
        "edges": f"{bin_}edges",
        "scaled": f"{times}(?:x|times)?(?:{y}.*|{_POLE})|{y}\\d?(?:x|times){times}|xi\\d?{times}",
        "wedge": f"mu(?:mid|avg|eff|cen)?|.*wedge.*|{y}(?:perp|par|transv|rad|mu|[sk]0\\d).*",
        "err": f"(?:{_ERROR}(?:of|on)?|(?P<var>var(?:iance)?))(?:{value}|(?P<bare>\\d))?",
        "value": f"{value}(?P<err>{_ERROR})?",
        "value ": f"(?:{y}(?P<ell>\\d)|{_POLE})[a-z]+",
    }


# By observable, and then by kind. The first that fits the whole name wins.
_NAMES = {
    "": {
        "ell": "ls?|ells?|multipole|pole|order",
        "space": "space",
        "sample": "samples?|tracers?",
        "projected": "(?:rp|pi|theta)(?:mid|avg|eff|cen)?|wp",
        "cov": "(?:c|cov|covar|covariance|covmat)(?:matrix|ij)?",
        "inverse": f"(?:{_INVERSE}|precision|prec|inverse)(?:matrix|ij)?",
        "skip": "skip|.*(?:model|fit|theory|shot).*",
        **_patterns("(?:scales?)", "(?:values?|multipoles|poles)", "(?!)"),
    },
    "xi": _patterns(
        "(?:s|r|sep|separations?|radius|dist|distance)",
        "(?:xi|corr|correlation|correlationfunction|cf|2pcf)",
        "[sr](?:2|sq|squared)",
    ),
    "pk": _patterns("(?:k|wavenumbers?)", "(?:pk?|power|(?:power)?spectrum)", "k")
    | {"modes": "(?:n|num|numberof)?modes?"},
}
# Wedge i of n equal ones in BOSS's files, as in xi_3w,1; pycorr's corr(s,[0.00,0.50]); xi_mu0-0.5.
_MU = r"(-?[01](?:\.\d*)?)"
_WEDGES = (
    r"(\d+)w[,_](\d+)$",
    rf"\([sk],?\[{_MU}[,:]{_MU}]\)",
    rf"(?:\([sk],?\s*)?{_MU}\s*<\s*(?:mu|μ)\s*<\s*{_MU}",
    rf"mu_?{_MU}[-_]{_MU}$",
)
COORDINATES = ("centre", "mean", "low", "high", "edges")


class Role(NamedTuple):
    """`kind` is a key in `_NAMES`, "var" for a variance, or "" for an unknown name."""

    kind: str
    ell: int | None = None
    observable: str = ""
    mu: tuple[float, float] | None = None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("ξ", "xi").replace("σ", "sigma")


def _letters(name: str) -> str:
    text = re.sub(r"^\d+[:.]|\\(math)?rm|[(\[][srk][)\]]", "", _folded(name))
    unit = r"[(\[][^(\[]*(mpc|unit|dimensionless).*|([\W_]+in)?[\W_]+(h\W*1?|1)?(_per)?[\W_]*mpc.*"
    return re.sub(r"[^a-z\d]", "", re.sub(unit, "", text).replace("'", "prime"))


@lru_cache(maxsize=1024)
def role_of(name: str) -> Role:
    for pattern in _WEDGES:
        if wedge := re.search(pattern, text := _folded(name)):
            low, high = map(float, wedge.groups())
            mu = ((high - 1) / low, high / low) if "w" in wedge[0] and low else (low, high)
            role = role_of(text.replace(wedge[0], ""))
            is_valid = role.kind in ("value", "err", "var") and -1 <= mu[0] < mu[1] <= 1
            return role._replace(mu=mu) if is_valid and role.ell is None else Role("wedge")
    letters = _letters(name)
    for observable, patterns in _NAMES.items():
        for kind, pattern in patterns.items():
            if match := re.fullmatch(pattern, letters):
                parts = match.groupdict()
                digit = parts.get("ell") or parts.get("bare")
                ell = int(digit) if digit else _POLES.get(parts.get("pole") or "")
                kind = "var" if parts.get("var") else "err" if parts.get("err") else kind.strip()
                return Role(kind, ell, observable)
    return Role("")


def angular_name(name: str) -> tuple[str, str | None]:
    """A name of the same role for a column of a table of w(θ), and the unit that it states."""
    letters = _letters(re.sub("[*×]", "times", name).replace("θ", "theta"))
    unit = re.search("(deg|rad|arcmin)(ree|ian|ute)?s?", letters)
    letters = re.sub(f"(in)?{unit[0]}", "", letters) if unit else letters
    value = r"w(theta)?(bin|z)?\d*(theta)?"
    kinds = {value: "value", f"{_ERROR}({value}|\\d*)|{value}{_ERROR}": "err"}
    generic = next((kind for form, kind in kinds.items() if re.fullmatch(form, letters)), None)
    is_angle = generic is None and "theta" in letters
    return generic or (letters.replace("theta", "scale") if is_angle else "skip"), unit and unit[1]


def list_role_of(name: str) -> tuple[str, int]:
    """The kind of a long list's column, and its side: 0 for the matrix's row, 1 for its column."""
    letters = _letters(name)
    if (kind := role_of(name).kind) in ("cov", "inverse") or letters in ("value", "val"):
        return "inverse" if kind == "inverse" else "cov", 0
    for stem, side in re.findall(f"^(.*?)({'|'.join(_SIDES)}|column)$", letters) * bool(letters):
        kind = "index" if stem in ("", "index", "idx", "ind", "bin") else role_of(stem).kind
        if kind in ("index", "sample", "space", "ell", "centre", "mean"):
            return kind.replace("mean", "centre"), _SIDES.get(side, 1)
    return "", 0


def _affirmed(text: str) -> str:
    """Without what it denies: "no quadrupole", "not the inverse", "hexadecapole omitted"."""
    after = r"\w+ (is |was |are )?(not |omitted|removed|dropped|left out|excluded)"
    return re.sub(rf"\b(no|not|without|excluding|neither)\b[^,.;:)\n]*|{after}", "", _folded(text))


def ells_mentioned(text: str) -> tuple[int, ...]:
    """The multipoles that a comment or a file's name speaks of, in its order."""
    number = r"(?P<ell>[024])(?!\.?\d|pcf|pt|d|\W*[gmk]pc|\W*h\W)"
    pattern = rf"(?<![a-z])(?:{_POLE}(?![a-z])|(?:xi|pk?|l|ell_?|(?:ell|l) *= *){number})"
    said = re.finditer(pattern, _affirmed(text.replace("L =", "box").replace("L=", "box")))
    return tuple(dict.fromkeys(int(m["ell"]) if m["ell"] else _POLES[m["pole"]] for m in said))


def mentions_inverse(text: str) -> bool:
    pattern = r"(?<![a-z])(inv(erse|erted)?|icov|cinv|precision)(?![a-z])|inv(erse)?cov|covinv"
    return bool(re.search(pattern + r"|(c|cov)\^\W?-1", re.sub(r"pc\^", "", _affirmed(text))))


def mentions_wedges(text: str) -> bool:
    return "wedge" in _affirmed(text)


def mentions_edges(text: str) -> bool:
    """Whether it says that the scale is an edge of its bin, and does not speak of centres too."""
    edge = r"(lower|left|upper|right|inner|outer)[ _-](bin[ _-])?(edge|bound|limit|end)|bin start"
    with_number = rf"({edge})\w*\W*(of|at|is)?[\s=]*\d"
    lines = re.sub(with_number, "", _affirmed(text)).splitlines()
    return any(re.search(edge, line) and not re.search("cent|mid", line) for line in lines)


def require_unit(comments: str, units: str | None, name: str) -> None:
    """Refuse a file whose own words contradict the unit in which it would be read."""
    per_h = r"mpc[\W_]*(per[\W_]*|little)?h(?![a-z]|\s*=)|(?<![a-z])h[\W_]*(1|inv|per)?[\W_]*"
    # A length with a number, such as that of a box, says nothing of the columns.
    quantity = r"(?<![\w^{.−-])\d[\d.e+]*[\s(\[]*(h\W*1\W*)?mpc(\W*h)?"
    for line in reversed(re.sub(quantity, "", _affirmed(comments)).splitlines()):
        if re.search(per_h + r"(\w*rm\W*)?mpc", line):
            if units == "Mpc":
                raise BisqError(f"{name} says that it is in Mpc/h. Remove `units: Mpc` and `h`.")
            return
        if "mpc" in line and "km" not in line:
            if units is None:
                raise BisqError(
                    f"{name} says that it is in Mpc. Give `units: Mpc` and the fiducial `h`, or "
                    "`units: Mpc/h` if its header is wrong."
                )
            return
