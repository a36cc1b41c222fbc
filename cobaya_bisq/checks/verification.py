"""Whether the rows on disk are what their settings say: each is computed again, and compared."""

import numpy as np

from cobaya_bisq.arrays import Array, Batched, Columns, rows_of
from cobaya_bisq.spec import Spec

_ROWS = 256
_OF_DISTANCES = 2e-4


def difference(spec: Spec, columns: Columns) -> str | None:
    """How the rows contradict the settings, if they do."""
    rows = rows_of(
        columns, np.arange(len(columns["weight"]))[:: len(columns["weight"]) // _ROWS or 1]
    )
    priors, count = spec.priors, len(rows["weight"])
    expected = [
        *priors.sampled,
        *(n for model in spec.models.values() for n in model.derived_names),
    ]
    expected = [name for name in expected if name in spec.info["params"]]
    expected += [f"chi2__{name}" for name in spec.likelihoods]
    if missing := [name for name in expected if name not in rows]:
        return f"they lack {missing[0]}"
    totals = ("weight", "minuslogpost", "minuslogprior", "chi2")
    if extra := [name for name in rows if name not in spec.params and not name.startswith(totals)]:
        return f"they have {extra[0]}"
    params = rows | spec.inputs_at(rows)
    # Versions differ a little in a cosmology's distances, which precise data would show in χ².
    for name in [n for tracer in spec.tracers for n in tracer.implied if n in rows]:
        if not np.allclose(params[name], rows[name], rtol=_OF_DISTANCES, atol=0):
            return f"their {name} differs"
        params[name] = rows[name]
    if not _agree(-priors.log_density(params, count, slack=1e-6), rows["minuslogprior"], 1e-3):
        return "their prior differs"
    is_modified = any(map(spec.is_modified, [*spec.models, *spec.likelihoods]))
    if not is_modified and not _chi2_agrees(spec, params):
        return "their χ² differs"
    for tracer in spec.tracers:
        for base, values in tracer.distances(params).items():
            if not _agree(values, rows.get(tracer.name(base), values), 1e-6):
                return f"their {tracer.name(base)} differs"
    return None


def _chi2_agrees(spec: Spec, params: Columns) -> bool:
    shares, count, tolerance = dict[str, Batched](), len(params["weight"]), 0.0
    if not spec.posterior.is_in_reach(params, count).all():
        return False
    for term in spec.posterior.terms:
        shares |= term(params).log_likelihoods
        tolerance += term.chi2_tolerance
    excess = np.zeros(count)
    for name, data_sets in spec.likelihoods.items():
        if shares.keys() >= {*data_sets}:  # which a Boltzmann code's are not
            chi2 = -2 * sum(shares[data_set] for data_set in data_sets)
            excess += params[f"chi2__{name}"] - chi2
            tolerance += 1e-4 * np.abs(chi2).mean()
    for name, model in spec.models_with_data.items():
        if model.mode_names and "mode_format" not in spec.info["theory"][name]:
            if model.modes_are_given:
                return True  # 0.1.0 mapped overridden modes in a way that the chain does not record
            # In 0.1.0 the χ² of sampled weights also held a parabola in each mode.
            modes = np.transpose([params[mode] for mode in model.mode_names])
            parabolas = np.c_[np.ones(count), modes, modes**2]
            excess -= parabolas @ np.linalg.lstsq(parabolas, excess)[0]
    return bool(np.quantile(np.abs(excess), 0.9) <= tolerance)


def _agree(expected: Batched, stored: Array | Batched, tolerance: float) -> bool:
    return bool(np.allclose(expected, stored, rtol=tolerance, atol=tolerance))
