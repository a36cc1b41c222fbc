"""Whether the rows on disk are what their settings say: each is computed again, and compared."""

from pathlib import Path

import numpy as np
import pandas as pd

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis.scales import Scales
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.options import ReduceOptions
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.result.storage import BACKUP, beside

_ROWS = 256


def require_own_settings(prefix: Path, configuration: Configuration, rows: pd.DataFrame) -> None:
    """Cobaya rewrites a chain's settings before it finds that it cannot run them."""
    cause = _difference(configuration, rows.iloc[:: max(len(rows) // _ROWS, 1)])
    if cause:
        backup = beside(prefix, BACKUP)
        remedy = f" To open the old samples, copy {backup} over it." * backup.is_file()
        raise BisqError(
            f"The samples of {prefix} were not drawn with the settings and data in "
            f"{beside(prefix, 'updated.yaml')}: {cause}. A later run has probably rewritten that "
            f"file and then failed. Run it again with --force.{remedy}"
        )


def _difference(configuration: Configuration, rows: pd.DataFrame) -> str | None:
    priors, count = configuration.priors, len(rows)
    columns = [
        *priors.sampled,
        *(n for m in configuration.models.values() for n in m.derived_names),
    ]
    columns = [name for name in columns if name in configuration.info["params"]]
    columns += [f"chi2__{name}" for name in configuration.likelihood_names]
    if missing := [name for name in columns if name not in rows]:
        return f"they lack {missing[0]}"
    if extra := [
        n
        for n in rows.columns[2:]
        if n not in configuration.params and not n.startswith(("chi2", "minuslogprior"))
    ]:
        return f"they have {extra[0]}"
    params = configuration.inputs_at(rows)
    if not _agree(-priors.log_density(params, count, slack=1e-6), rows["minuslogprior"], 1e-3):
        return "their prior differs"

    for name, term in configuration.posterior.priors.external.items():
        if name not in priors.external and not _agree(-2 * term(params, count), rows[name], 1e-3):
            return "their χ² differs"
    for name, model in configuration.models.items():
        if not _chi2_agrees(
            configuration, model, params, rows, "mode_format" in configuration.info["theory"][name]
        ):
            return "their χ² differs"
        for tracer in model.tracers.values():
            # The scales' own values are beside the point, and the rest follow from the options.
            expected = tracer.derived(params, Scales(*np.ones((len(Scales._fields), count))))
            for column in [tracer.name(base) for base in ("alpha_iso", "DV_over_rd", "DM_over_rd")]:
                if (
                    column in expected
                    and column in rows
                    and not _agree(expected[column], rows[column], 1e-6)
                ):
                    return f"their {column} differs"
    return None


def _chi2_agrees(
    configuration: Configuration,
    model: BaoModel,
    params: dict[str, Array],
    rows: pd.DataFrame,
    has_mode_format: bool,
) -> bool:
    likelihoods = [
        each for each in configuration.posterior.likelihoods if each.tracers.keys() & model.tracers
    ]
    difference, tolerance = np.zeros(len(rows)), 0.02
    for likelihood in likelihoods:
        if np.any(likelihood.is_out_of_reach(params)):
            return False
        for name, value in likelihood(params).log_likelihoods.items():
            difference += rows[f"chi2__{name}"].to_numpy() + 2 * value
            tolerance += 2e-4 * np.abs(value).mean() + _allowance(
                likelihood.data[name].observation.reduce
            )
    if likelihoods and model.mode_names and not has_mode_format:
        if model.modes_are_given:
            return True  # 0.1.0 mapped overridden modes in a way that the chain does not record
        # In 0.1.0 the χ² of sampled weights also held a parabola in each mode.
        modes = rows[model.mode_names].to_numpy()
        terms = np.c_[np.ones(len(rows)), modes, modes**2]
        difference -= terms @ np.linalg.lstsq(terms, difference)[0]
    return bool(np.quantile(np.abs(difference), 0.9) < tolerance)


def _allowance(reduce: ReduceOptions | None) -> float:
    """Another version or machine may have reduced the data onto another basis."""
    if reduce is None:
        return 0.0
    return 10.0 if reduce.mocks is not None else 2.0 if reduce.size else 2 * reduce.tolerance


def _agree(expected: Array | float, stored: pd.Series, tolerance: float) -> bool:
    return bool(np.allclose(expected, stored, rtol=tolerance, atol=tolerance))
