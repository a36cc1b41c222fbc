"""MOPED, PCA and the seeded basis on BOSS z = 0.61, at equal sizes.

python benchmarks/compression.py
"""

from cobaya import get_model
from common import LIKELIHOOD, boss

from cobaya_bisq.inference.compression import Reduction
from cobaya_bisq.inference.observation import ReduceOptions


def main() -> None:
    (theory,) = get_model(boss()).theory.values()
    scores = tuple(theory.bao.default_priors)
    bases = {
        "MOPED": (scores, [len(scores)]),
        "PCA": ((), [len(scores), 16, 24]),
        "seeded": (scores, [16, 24]),
        "seeded with data": (True, [16, 24]),
    }
    print(f"{'':18}{'size':>5}{'least Fisher':>14}{'worst Δχ²':>11}{'mean/σ':>8}{'width':>7}")
    for name, (seeds, sizes) in bases.items():
        reduction = Reduction(theory.posterior, LIKELIHOOD, ReduceOptions(seeds=seeds))
        for size in sizes:
            fisher = min(share[size - 1] for share in reduction.fidelity.fisher_share.values())
            error = reduction.fidelity.worst_chi2_error[size - 1]
            shift, change, _ = reduction.distortion(size)
            print(f"{name:18}{size:5}{fisher:14.1%}{error:11.2g}{shift:8.2f}{change:7.0%}")
        if name != "MOPED":
            print(f"{name:18}{reduction.size:5}  meets the tolerance of `auto`")


if __name__ == "__main__":
    main()
