"""What the posterior, the checks and a chain's columns need of any factor of the likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.model.priors import Params
from cobaya_bisq.model.tracer import Tracer


class Evaluation(NamedTuple):
    """The log-likelihood of each data set by its name, and the coefficients of each shape."""

    log_likelihoods: dict[str, Batched]
    coefficients: dict[str, Array]


class Term(ABC):
    """A factor of the likelihood. Its methods take one point, or a batch of them.

    It may predict some `tracers`, and integrate out `n_modes` unit normals of their shapes.
    """

    @property
    @abstractmethod
    def inputs(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Those of the data sets that it holds."""

    @abstractmethod
    def __call__(self, params: Params, noise: Array | float | None = None) -> Evaluation:
        """Any modes are drawn from their conditional if `noise`, (..., n_modes), is given."""

    @abstractmethod
    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        """With any modes at their best, and the residuals whose squares make up most of −2 ln L."""

    tracers: Mapping[str, Tracer] = {}
    mode_names: Sequence[str] = ()  # the parameters of `weights: sampled` that stand for `noise`

    @property
    def n_modes(self) -> int:
        return len(self.mode_names)

    @property
    def outputs(self) -> set[str]:
        """The parameters that follow from its evaluation."""
        tracers = self.tracers.values()
        return {name for t in tracers for name in [*t.derived_names, *t.shape.weight_names]}

    def is_out_of_reach(self, params: Params) -> Any:
        """Whether a point lies so far out in an unbounded prior that it has no likelihood."""
        return False

    @property
    def chi2_tolerance(self) -> float:
        """By how much another version or machine may differ in its χ²."""
        return 1e-3
