"""The model of one or more samples, and the names of all its parameters."""

from collections.abc import Sequence

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.options import ModelOptions, prefixed
from cobaya_bisq.model.sample import Params, Sample, label
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.scales import ScaleFinder


class BaoModel:
    """Samples in groups, each group with one set of weights.

    A `state` is the vector of every group's modes, followed by a 1 that multiplies the prior mean.
    """

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.shape = Shape(Basis.load(options.basis), options.width)
        self.samples = {
            prefix: Sample(prefix, own, self.shape) for prefix, own in options.by_sample().items()
        }
        if options.shared_shape and self.shape.is_flat:
            raise BisqError(
                "`shared_shape` needs a weight prior: with flat weights the samples would have to "
                "share their amplitude and distance too."
            )
        groups = [options.prefix or ""] if options.shared_shape else list(self.samples)
        self.group_of = {prefix: index % len(groups) for index, prefix in enumerate(self.samples)}
        size, modes = self.shape.basis.size, self.shape.n_modes
        self.n_modes = modes * len(groups)
        weights = np.zeros((len(groups), size, self.n_modes + 1))
        for group, matrix in enumerate(weights):
            matrix[:, self.state_columns(group)] = self.shape.columns[:size]
        self._weights_of_state = weights.reshape(-1, self.n_modes + 1)
        basis = self.shape.basis
        self._finders = [ScaleFinder(basis.r, matrix.T @ basis.functions) for matrix in weights]

        self.labels = {n: text for s in self.samples.values() for n, text in s.labels.items()}
        self.weight_names = [self._numbered(group, "w", "w", size) for group in groups]
        self.mode_names = []
        if options.weights == "sampled":
            self.mode_names = [n for g in groups for n in self._numbered(g, "mode", "u", modes)]
        self.priors = {n: prior for s in self.samples.values() for n, prior in s.priors.items()}
        self.derived_names = [
            *(name for sample in self.samples.values() for name in sample.derived_names),
            *(name for names in self.weight_names for name in names),
        ]

    def state_columns(self, group: int) -> list[int]:
        """Where a group's modes, and then the 1, stand in a state."""
        start = group * self.shape.n_modes
        return [*range(start, start + self.shape.n_modes), self.n_modes]

    def derived(self, params: Params, state: Array) -> dict[str, float]:
        scales = [find(state) for find in self._finders]
        values = []
        for prefix, sample in self.samples.items():
            values += sample.derived(params, scales[self.group_of[prefix]])
        values += self._weights_of_state.dot(state).tolist()
        return dict(zip(self.derived_names, values, strict=True))

    def sample(self, prefix: str) -> Sample:
        if prefix not in self.samples:
            raise BisqError(
                f"The theory has no sample {prefix!r}, only: {', '.join(map(repr, self.samples))}."
            )
        return self.samples[prefix]

    def _numbered(self, prefix: str, name: str, symbol: str, count: int) -> Sequence[str]:
        labels = {
            prefixed(prefix, f"{name}_{i}"): label(f"{symbol}_{{{i}}}", prefix)
            for i in range(count)
        }
        self.labels |= labels
        return list(labels)
