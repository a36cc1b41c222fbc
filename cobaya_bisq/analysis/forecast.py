"""The errors that a survey can expect: a fit of its noise-free mock."""

from typing import Any, Literal, NamedTuple

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.parameters import positive_normal
from cobaya_bisq.observables import OBSERVABLES, USUAL
from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.result.result import Result, fit

_QUANTITIES = ("DV_over_rd", "DM_over_rd", "DH_over_rd", "alpha_ap", "DV_over_rlp", "f_sigma8")
_K = np.arange(0.5, 2000) * 0.001  # h/Mpc


class Forecast(NamedTuple):
    """`errors` are half of each 68% interval over its median. `correlation` is that of D_M and D_H.

    A survey that cannot expect a detection has no errors, and its `result` says why.
    """

    errors: dict[str, float]
    correlation: float | None
    significance: float
    result: Result

    def __repr__(self) -> str:
        lines = [f"Expected detection: {self.significance:.1f}σ", *self.result.problems]
        lines += [f"{name:12} {error:.2%}" for name, error in self.errors.items()]
        if self.correlation is not None:
            lines.append(f"The correlation of D_M and D_H is {self.correlation:+.2f}.")
        return "\n".join(lines)


def forecast(
    *,
    volume: float,
    density: float,
    bias: float,
    z: float,
    reconstruction: Literal["none", "recsym", "reciso"] = "recsym",
    smoothing: float = 15.0,
    observable: str = USUAL.name,
    sigma_perp: float | None = None,
    sigma_par: float | None = None,
    **options: Any,
) -> Forecast:
    """Of one redshift bin, with its `volume` in (Gpc/h)³ and its number `density` in (h/Mpc)³.

    The smearing is by default that of linear displacements. `options` are those of `fit`.
    """
    given: dict[str, Any] = {"volume": volume, "density": density, "bias": bias, "z": z}
    given |= {"sigma_perp": sigma_perp, "sigma_par": sigma_par, "observable": observable}
    given |= {"reconstruction": reconstruction, "smoothing": smoothing, "noise": False}
    cuts = {o.range_option: o.usual_range for o in OBSERVABLES.values()} | {"ells": None}
    cuts = {
        name: options.pop(name, usual)
        for name, usual in cuts.items()
        if name in Survey.model_fields
    }
    survey = Survey.parse(given | cuts)
    if survey.density > 1 or survey.volume > 1e4:
        raise BisqError(
            "Give `volume` in (Gpc/h)³, such as 5, and `density` in (h/Mpc)³, such as 3e-4."
        )
    across, along = _smearing(survey)
    survey = survey.model_copy(update={"sigma_perp": across, "sigma_par": along})

    reference = fiducial_spectrum()
    fiducial = {name: reference.parameters[name] for name in ("Omega_m", "h")}
    theory: dict[str, Any] = {"reconstruction": reconstruction, "z_eff": z, "name": "forecast"}
    theory["fiducial"] = fiducial | {"r_drag": reference.r_drag / fiducial["h"]}
    theory |= {"reciso": {"smoothing": smoothing}, "none": {"bias": bias}}.get(reconstruction, {})
    centres = {"sigma_perp": (across, 1.0), "sigma_par": (along, 2.0)}
    if survey.ells == (0,):
        centres = {"sigma": (np.sqrt((2 * across**2 + along**2) / 3), 1.5)}
    params = {
        name: {"prior": positive_normal(float(centre), width)}
        for name, (centre, width) in centres.items()
    }
    params |= options.pop("params", {})
    result = fit(data=make_mock(survey).measurement, params=params, **theory | options)
    (summary,) = result.summaries.values()
    assert summary.detection is not None
    quoted = {
        name: summary.constraints[name] for name in _QUANTITIES if name in summary.constraints
    }
    errors = {name: value.width / value.median for name, value in quoted.items()}
    return Forecast(errors, summary.correlation, summary.detection.significance, result)


def _smearing(survey: Survey) -> tuple[float, float]:
    """The rms relative displacement of pairs at the sound horizon, across and along the sight line.

    Reconstruction removes the share S(k) of it, and adds S(k) times the shot noise.
    """
    reference = fiducial_spectrum()
    factor, f = growth(reference.parameters["Omega_m"], survey.z)
    removed = np.exp(-((_K * survey.smoothing) ** 2) / 2) * (survey.reconstruction != "none")
    left = factor**2 * reference.power_at(_K) * (1 - removed) ** 2
    noise = removed**2 / (survey.density * survey.bias**2)
    pairs = 1 - np.sinc(_K * reference.r_drag / np.pi)
    across = float(np.sqrt(np.trapezoid((left + noise) * pairs, _K) / (3 * np.pi**2)))
    return (
        across if survey.sigma_perp is None else survey.sigma_perp,
        (1 + f) * across if survey.sigma_par is None else survey.sigma_par,
    )
