"""A model, its data and its priors, set up once for many evaluations."""

from collections.abc import Sequence

from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.fit import Block, Fit
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.peak import Peak
from cobaya_bisq.model.priors import PriorSpace
from cobaya_bisq.model.reduction import Reduction


class Posterior:
    """`peak` belongs to the full data, and `fit` is compressed wherever that was asked for."""

    def __init__(
        self,
        model: BaoModel,
        observations: Sequence[Observation],
        space: PriorSpace,
        reduce: bool = True,
    ) -> None:
        prefixes = [prefix for each in observations for prefix in each.measurements]
        if len(set(prefixes)) < len(prefixes):
            raise BisqError(
                "Two likelihoods use the same sample of the theory, and would share all its "
                "parameters. Give each likelihood, and its own theory, a `prefix`."
            )
        if unused := set(model.samples) - set(prefixes):
            raise BisqError(f"No likelihood has data for the samples {', '.join(sorted(unused))}.")
        self.model, self.space, self.observations = model, space, observations
        limits, counts = space.limits(), [self._n_params(each) for each in observations]
        blocks = [
            Block.build(model, each, limits, count)
            for each, count in zip(observations, counts, strict=True)
        ]
        self.peak = Peak(Fit(model, tuple(blocks)), space)
        self.reductions = {
            index: Reduction(self.peak, index, each.reduce)
            for index, each in enumerate(observations)
            if reduce and each.reduce is not None
        }
        for index, reduction in self.reductions.items():
            blocks[index] = reduction.block(counts[index])
        self.fit = Fit(model, blocks)

    def observation_of(self, prefix: str) -> Observation:
        return next(each for each in self.observations if prefix in each.measurements)

    def _n_params(self, observation: Observation) -> int:
        """For the Percival factor. Weights that a prior holds are left out, which errs wide."""
        limits = self.space.limits()
        samples = [self.model.sample(prefix) for prefix in observation.measurements]
        free = sum(limits[name][0] < limits[name][1] for s in samples for name in s.priors)
        return free + len(samples) * self.model.shape.basis.size * self.model.shape.is_flat
