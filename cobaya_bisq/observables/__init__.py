"""The kinds of measurement, a file each. Only the readers also tell them apart."""

from functools import cache
from typing import Any

from cobaya_bisq.files import import_package
from cobaya_bisq.measurement import Points
from cobaya_bisq.observables.base import OBSERVABLES, Broadband, Observable, Span, remembered
from cobaya_bisq.observables.correlation import Correlation
from cobaya_bisq.observables.wedges import Wedges

__all__ = ["OBSERVABLES", "USUAL", "Broadband", "Observable", "Span", "observable_of", "remembered"]

import_package(__name__)
USUAL = OBSERVABLES[Correlation.name]  # which data are taken for, unless an option says otherwise
_in_wedges: Any = cache(Wedges)


def observable_of(points: Points) -> Observable:
    """That of the points of one statistic."""
    observable = OBSERVABLES[points.observable[0]]
    return _in_wedges(observable) if points.wedges else observable
