"""This checkout against a release: whether twenty fits agree, and how much faster a BOSS fit is.

    git worktree add ../release c6c52a4
    OMP_NUM_THREADS=1 python benchmarks/against_release.py ../release [agreement | speed]

It needs $BISQ_SHARED and the installed BOSS data sets. Each version runs in processes of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROUNDS = 7
SAMPLER = "cobaya_bisq.ImportanceSampler"


def twenty_fits() -> dict[str, tuple[str, dict[str, Any]]]:
    """How each is sampled, and its input."""
    from common import LIKELIHOOD, boss, boss_bins, boss_cosmology, eboss, fit_of, nseries

    data, examples = boss()["likelihood"][LIKELIHOOD], Path(__file__).parents[1] / "yaml_examples"
    files = {"measurements_file": "mock.bao.mean.txt", "cov_file": "mock.bao.cov.txt"}
    distances = {"cobaya_bisq.DistanceLikelihood": files | {"path": str(examples / "data")}}
    growth = nseries()
    growth["theory"]["cobaya_bisq.BasisTheory"]["growth"] = True
    tied = {
        "params": {"sigma_par": "lambda sigma_perp: 1.7 * sigma_perp"},
        "prior": {"low": "lambda beta: -beta"},
    }
    return {
        "ξ": ("fit", boss()),
        "ξ, monopole": ("fit", fit_of(data | {"ells": [0]})),
        "ξ, DESI's model": ("fit", fit_of(data | {"broadband": "desi"}, desi_tracer="LRG")),
        "ξ, flat weights": ("fit", boss(weight_prior="flat", basis="lcdm")),
        "ξ, a tie and an external prior": ("fit", boss("boss_dr12_z038") | tied),
        "ξ, before reconstruction": ("fit", nseries()),
        "ξ, two independent bins": ("fit", boss_bins(2)),
        "P(k) with a window": ("fit", eboss()["pk"]),
        "cosmology and distances": (
            "fit",
            boss_cosmology() | {"likelihood": boss_cosmology()["likelihood"] | distances},
        ),
        "growth": ("fit", growth),
        "ξ, compressed": (SAMPLER, boss(reduce="auto", features=False)),
        "ξ, sampled weights": (SAMPLER, boss(weights="sampled")),
        "ξ, two bins with one shape": (SAMPLER, boss_bins(2, shared_shape=True)),
        "ξ and P(k)": (SAMPLER, eboss()["both"]),
        "cosmology with the shape": (SAMPLER, boss_cosmology(is_reconstructed=False)),
        "distances alone": (SAMPLER, {"likelihood": distances, "debug": 40}),
        "ξ ": ("mcmc", boss()),
        "P(k), a template": ("mcmc", eboss()["pk"] | {"theory": boss(weight_prior=0)["theory"]}),
        "cosmology": ("mcmc", {"likelihood": distances, "debug": 40}),
        "growth, no features": ("mcmc", growth | {"params": {"feature_amplitude": 0}}),
    }


def quoted_values() -> dict[str, dict[str, list[float]]]:
    """Of each fit, every quoted mean with its Monte Carlo error and its standard deviation."""
    from cobaya import run

    from cobaya_bisq import BasisTheory, Chain, fit

    values, is_new = {}, "smooth_error" in BasisTheory.get_defaults()
    allow = ["overlap", *["tension"] * is_new]  # some of these fits mix real data and mocks
    for name, (how, info) in twenty_fits().items():
        # The changelog's steps to the numbers of 0.2.0.
        if "cosmology" in name or "distances" in name:
            info["params"] = {"m_nu": 0}
        for theory in info.get("theory", {}).values() if is_new else ():
            theory["smooth_error"] = False
            theory.setdefault("shared_shape", False)
        with tempfile.TemporaryDirectory() as folder:
            if how == "fit":
                result = fit(info, allow=allow)
            else:
                options = {"seed": 1} | ({"Rminus1_stop": 0.03} if how == "mcmc" else {})
                run(info | {"sampler": {how: options}, "output": f"{folder}/run"}, no_mpi=True)
                result = Chain(f"{folder}/run", allow=allow)
            quoted = dict(result.cosmology.constraints if result.cosmology else {})
            for summary in result.summaries.values():
                quoted |= {summary.tracer.name(n): c for n, c in summary.constraints.items()}
        title = f"{name.strip()} ({how.rpartition('.')[2]})"
        values[title] = {n: [c.mean, c.mc_error, c.std] for n, c in quoted.items()}
    return values


def seconds() -> dict[str, float]:
    start = time.process_time()
    from cobaya_bisq import fit

    def fit_and_table(seed: int) -> float:
        before, packages = time.process_time(), os.environ["COBAYA_PACKAGES_PATH"]
        str(fit(dataset="boss_dr12_z061", s_range=[50, 150], packages_path=packages, seed=seed))
        return time.process_time() - before

    times = {"a first fit and its table": fit_and_table(0)}
    times["the same with the import"] = time.process_time() - start
    times["each further one"] = sum(map(fit_and_table, range(1, 6))) / 5

    import numpy as np
    from cobaya import get_model
    from common import boss, seconds_per_call

    model = get_model(boss())
    points = [model.prior.reference(random_state=np.random.default_rng(n)) for n in range(200)]
    return times | {"one call under Cobaya": seconds_per_call(model.logposterior, points, 5)}


def in_version(checkout: Path, job: str) -> Any:
    done = subprocess.run(
        [sys.executable, __file__, "--job", job],
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def main(release: str, only: str = "") -> None:
    import numpy as np

    checkouts = Path(release), Path(__file__).parents[1]
    if only != "speed":
        old, new = (in_version(checkout, "quoted_values") for checkout in checkouts)
        print(
            f"{'Differences of means':56}{'values':>7}{'worst/MC':>10}{'worst/σ':>9}{'widths':>8}"
        )
        every = []
        for name in old:
            assert old[name].keys() == new[name].keys() != set(), name
            a, b = (np.array([version[name][key] for key in old[name]]).T for version in (old, new))
            every += [*(pulls := (b[0] - a[0]) / np.hypot(a[1], b[1]))]
            worst = [np.abs(x).max() for x in (pulls, (b[0] - a[0]) / a[2], b[2] / a[2] - 1)]
            print(f"{name:56}{len(pulls):7}{worst[0]:10.1f}{worst[1]:9.3f}{worst[2]:8.1%}")
        print(
            f"{len(every)} means differ by {np.sqrt(np.mean(np.square(every))):.2f} MC errors rms"
        )
    if only != "agreement":
        rounds = [
            [in_version(checkout, "seconds") for checkout in checkouts] for _ in range(ROUNDS)
        ]
        print(f"{'CPU seconds':32}{'release':>10}{'now':>10}{'faster by':>11}")
        for name in rounds[0][0]:
            old, new = np.array([[version[name] for version in pair] for pair in rounds]).T
            print(
                f"{name:32}{np.median(old):10.3g}{np.median(new):10.3g}{np.median(old / new):11.2f}"
            )


if __name__ == "__main__":
    if sys.argv[1] == "--job":
        print(json.dumps(globals()[sys.argv[2]]()))
    else:
        main(*sys.argv[1:])
