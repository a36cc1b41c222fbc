"""The emulator, and the terms that measure a cosmology, a file each."""

from cobaya_bisq.cosmology.term import TERMS, CosmologyOptions, CosmologyTerm, Needs
from cobaya_bisq.files import import_package

__all__ = ["TERMS", "CosmologyOptions", "CosmologyTerm", "Needs"]

import_package(__name__)
