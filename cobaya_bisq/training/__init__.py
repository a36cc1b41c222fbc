"""Offline training: ground truth from CLASS, the BiSequential network and its validation.

JAX is imported only when a network is trained, and classy only when a spectrum is computed.
"""

from cobaya_bisq.training.pipeline import train
from cobaya_bisq.training.validation import validate

__all__ = ["train", "validate"]
