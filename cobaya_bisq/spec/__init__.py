"""From a Cobaya input, the arguments of `fit` or a stored chain, to one description of a fit."""

from cobaya_bisq.spec.spec import Spec, resolve

__all__ = ["Spec", "resolve"]
