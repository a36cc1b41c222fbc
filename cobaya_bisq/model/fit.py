"""The likelihood of a model given observations: one design matrix times one vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.marginal import Conditional
from cobaya_bisq.model.multipoles import MultipoleOperator
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.sample import Limits, Params, Sample


class Term(NamedTuple):
    """One sample's part of a block: `matrix @ operator.spectra(...)`, in `columns` of a state."""

    sample: Sample
    operator: MultipoleOperator
    matrix: Array
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Block:
    """An observation, as rows of unit noise. `lost_chi2` is that of the data outside the rows."""

    observation: Observation
    terms: Sequence[Term]
    data: Array
    inflation: float  # the Percival factor in the covariance
    rows: Array | None = None  # from `observation.whiten` to `data`, if they differ
    lost_chi2: float = 0.0

    @classmethod
    def build(
        cls, model: BaoModel, observation: Observation, limits: Limits, n_params: int
    ) -> Self:
        inflation = observation.percival(n_params)
        scale = inflation**-0.5
        terms = []
        for prefix in observation.measurements:
            sample = model.sample(prefix)
            operator = sample.operator(observation.bins(prefix), limits)
            matrix = scale * observation.whiten(observation.observed({prefix: operator.hankel}))
            terms.append(
                Term(sample, operator, matrix, model.state_columns(model.group_of[prefix]))
            )
        block = cls(observation, terms, scale * observation.whiten(observation.values), inflation)
        # Fine bins outnumber the wavenumbers, and no prediction leaves the span of those.
        reachable = np.hstack([term.matrix for term in terms])
        if len(reachable) > reachable.shape[1]:
            return block.projected(np.linalg.qr(reachable)[0].T)
        return block

    def projected(self, rows: Array) -> Self:
        """The block on orthonormal rows. The χ² of the data outside them is kept."""
        outside = self.data - (rows @ self.data) @ rows
        return replace(self.transformed(rows), lost_chi2=self.lost_chi2 + float(outside @ outside))

    def transformed(self, rows: Array) -> Self:
        return replace(
            self,
            terms=[term._replace(matrix=rows @ term.matrix) for term in self.terms],
            data=rows @ self.data,
            rows=rows if self.rows is None else rows @ self.rows,
        )

    def design(self, params: Params, width: int) -> Array:
        """The matrix whose product with a state of length `width` is the residual."""
        if len(self.terms) == 1 and len(self.terms[0].columns) == width:
            sample, operator, matrix, _ = self.terms[0]
            design = matrix.dot(operator.spectra(sample.distortion(params)))
        else:
            design = np.zeros((len(self.data), width))
            for sample, operator, matrix, columns in self.terms:
                design[:, columns] += matrix.dot(operator.spectra(sample.distortion(params)))
        design[:, -1] -= self.data
        return design

    def prediction(self, params: Params, state: Array) -> Array:
        """The model without its broadband, like the observation's `values`."""
        return self.observation.observed(
            {
                sample.prefix: operator(sample.distortion(params)) @ state[columns]
                for sample, operator, _, columns in self.terms
            }
        )


class Fit:
    """Log-likelihoods, one for each block, with the modes given or marginalised."""

    def __init__(self, model: BaoModel, blocks: Sequence[Block]) -> None:
        self.model, self.blocks = model, blocks
        self._width = model.n_modes + 1

    def designs(self, params: Params) -> list[Array]:
        return [block.design(params, self._width) for block in self.blocks]

    def given(
        self, designs: list[Array], state: Array, common: float, params: Params
    ) -> list[float]:
        """The log-likelihoods at a state, with equal shares of a term that is `common` to all."""
        residuals = [design.dot(state) for design in designs]
        shares = [
            common / len(designs) - 0.5 * float(residual.dot(residual) + block.lost_chi2)
            for residual, block in zip(residuals, self.blocks, strict=True)
        ]
        return _finite(shares, params)

    def marginalised(self, params: Params) -> tuple[list[float], Conditional]:
        """The log-likelihoods with the modes integrated out, and the modes' conditional."""
        designs = self.designs(params)
        if len(designs) == 1:
            conditional = Conditional(designs[0])
            shares = [conditional.log_evidence - 0.5 * self.blocks[0].lost_chi2]
            return _finite(shares, params), conditional
        # Each block answers for its own residual, and all alike for the prior and its volume.
        conditional = Conditional(np.vstack(designs))
        state = conditional.mean()
        common = conditional.log_volume - 0.5 * float(state.dot(state) - 1)
        return self.given(designs, state, common, params), conditional

    def draw(self, params: Params, seed: int) -> dict[str, float]:
        """The derived parameters of one draw of the marginalised modes."""
        return self.model.derived(
            params, self.marginalised(params)[1].draw((seed, *params.values()))
        )


def _finite(values: list[float], params: Params) -> list[float]:
    if not math.isfinite(sum(values)):
        raise BisqError(f"The likelihood is not finite at {dict(params)}. Narrow these priors.")
    return values
