"""The kinds of measurement, a file each. No other part of the fit tells them apart."""

from cobaya_bisq.files import import_package
from cobaya_bisq.observables.base import OBSERVABLES, Broadband, Observable, Span, remembered
from cobaya_bisq.observables.correlation import Correlation

__all__ = ["OBSERVABLES", "USUAL", "Broadband", "Observable", "Span", "remembered"]

import_package(__name__)
USUAL = OBSERVABLES[Correlation.name]  # which data are taken for, unless an option says otherwise
