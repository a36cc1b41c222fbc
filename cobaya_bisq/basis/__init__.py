"""The functions b_i(r), their file, their networks, and the BAO scales of any sum of them."""

from cobaya_bisq.basis.functions import SHIPPED, Basis, Reference, WeightMoments

__all__ = ["SHIPPED", "Basis", "Reference", "WeightMoments"]
