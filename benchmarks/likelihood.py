"""One evaluation in floors, the set-up time and its peak memory, from 20 to 1,500 data points.

desilike's template fit of the same BOSS data is timed too, if it can be imported.

    OMP_NUM_THREADS=1 python benchmarks/likelihood.py
"""

import importlib.util
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
from cobaya import get_model
from common import boss, fit_of, floor, floors_per_call

from cobaya_bisq.mocks.survey import Survey, make_mock


def cases() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "BOSS ξ0,2", boss()
    yield "BOSS ξ0,2, no features", boss(features=False)
    yield "BOSS ξ0,2, reduce", boss(reduce="auto")
    yield "BOSS ξ0,2, sampled", boss(weights="sampled")
    for ells, count in [((0,), 20), ((0, 2, 4), 20), ((0, 2), 200), ((0, 2, 4), 500)]:
        survey = Survey(ells=ells, s_range=(50, 150), bin_width=100 / count)
        data = {"data": make_mock(survey).measurement}
        name = f"ξ{','.join(map(str, ells))}, {count * len(ells)} points"
        model = "anisotropic" if any(ells) else "isotropic"
        yield name, fit_of(data, model=model)
        yield f"{name}, sampled", fit_of(data, model=model, weights="sampled")
        if count > 20:
            yield f"{name}, reduce", fit_of(data | {"reduce": "auto"})


def desilike_floors() -> float:
    """Its jitted posterior, with the broadband marginalised as ours is."""
    import jax
    from desilike.observables.galaxy_clustering import TracerCorrelationFunctionMultipolesObservable
    from desilike.terms import ObservablesGaussianLikelihood
    from desilike.theories import galaxy_clustering as theories

    m = get_model(boss()).bisq_spec.source_of[""].measurement
    template = theories.BAOPowerSpectrumTemplate(
        z=0.61, fiducial=("DESI", {"engine": "eisenstein_hu"})
    )
    theory = theories.DampedBAOWigglesTracerCorrelationFunctionMultipoles(
        template=template, mode="reciso", smoothing_radius=15.0
    )
    observable = TracerCorrelationFunctionMultipolesObservable(
        data=np.array(m.values), s=m.s, ells=m.ells, theory=theory
    )
    likelihood = ObservablesGaussianLikelihood([observable], covariance=np.array(m.covariance))
    for parameter in likelihood.all_params.select(basename="al*_*"):
        parameter.update(derived=".marg")
    likelihood()
    jitted = jax.jit(likelihood)
    centre = {parameter.name: parameter.value for parameter in likelihood.varied_params}
    points = [centre | {"qpar": 1 + 1e-4 * step} for step in range(100)]
    assert np.isfinite(jitted(points[0]))
    return floors_per_call(lambda point: jitted(point).block_until_ready(), points)


def main() -> None:
    print(f"{'':34}{'floors':>8}{'set-up s':>10}{'set-up MB':>11}")
    for name, info in cases():
        start = time.process_time()
        model = get_model(info)
        set_up = time.process_time() - start
        tracemalloc.start()
        get_model(info)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rng = np.random.default_rng(0)
        points = [model.prior.reference(random_state=rng) for _ in range(200)]
        print(
            f"{name:34}{floors_per_call(model.logposterior, points):8.1f}{set_up:10.2f}{peak:11.0f}"
        )
    if importlib.util.find_spec("desilike"):
        print(f"{'desilike, jitted, BOSS ξ0,2':34}{desilike_floors():8.1f}")
    print(f"A floor is {floor() * 1e6:.0f} µs.")


if __name__ == "__main__":
    main()
