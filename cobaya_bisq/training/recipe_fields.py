"""The kinds of value that a recipe holds."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    FiniteFloat,
    ValidationInfo,
)

from cobaya_bisq.training.cosmology import CENTRES, FAMILIES, check_names, varied, within


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lower end first")
    return ends


def _expand_family(value: Any) -> Any:
    """A family's name stands for its ranges, "5%" for a range, and a number for a fixed value."""
    if not isinstance(value, Mapping):
        if not (isinstance(value, str) and value in FAMILIES):
            raise ValueError(f"give a range for each parameter, or one of: {', '.join(FAMILIES)}")
        return FAMILIES[value]
    check_names(list(value))
    family: dict[str, Any] = {}
    for name, given in value.items():
        if isinstance(given, str) and name in CENTRES and re.fullmatch(r"\d+\.?\d* ?%", given):
            family |= within(float(given[:-1]), name)
            if float(given[:-1]) and not varied({name: family[name]}):
                raise ValueError(f"{name} is zero in the fiducial cosmology: give [low, high]")
        else:
            family[name] = given if isinstance(given, list | tuple) else (given, given)
    return family


def _check_family(family: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    if reversed_ := [name for name, (low, high) in family.items() if low > high]:
        raise ValueError(f"give the lower end of {', '.join(reversed_)} first")
    if not varied(family):
        raise ValueError("at least one parameter must vary")
    return family


def _beside_recipe(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).resolve()


Range = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]
Ranges = Annotated[
    dict[str, tuple[FiniteFloat, FiniteFloat]],
    BeforeValidator(_expand_family),
    AfterValidator(_check_family),
]
Location = Annotated[Path, AfterValidator(_beside_recipe)]
