"""How often a mock survey with a cosmology has a problem: as it is, and with one term moved by 6σ.

Each survey has a cosmology from CLASS, one to three samples of random kinds, distances at three
higher redshifts, and a prior on h. σ is that of the difference between the term and the rest.

    OMP_NUM_THREADS=1 python benchmarks/verdicts.py [SURVEYS]
"""

import re
import sys
from collections import Counter
from typing import Any

import numpy as np

from cobaya_bisq import Result, fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.parallel import parallel_map
from cobaya_bisq.physics.background import FIDUCIALS, Background, Fiducial
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.training.ground_truth import compute_spectra

UNIT = fiducial_spectrum().parameters["h"]  # a Spectrum's lengths are in Mpc/h of this h
SAMPLE_Z, DISTANCE_Z = (0.35, 0.6, 0.85), (1.1, 1.5, 2.3)
DISTANCE_ERROR, H_ERROR, SHIFT = 0.012, 0.008, 6.0


def spectra(count: int) -> list[Spectrum]:
    """ω_b and n_s are drawn from their default priors."""
    rng = np.random.default_rng(0)
    return compute_spectra(
        [
            {"Omega_m": rng.uniform(0.27, 0.35), "h": rng.uniform(0.64, 0.72), "m_nu": 0.06}
            | {"omega_b": rng.normal(0.02218, 0.00055), "n_s": rng.normal(0.9649, 0.042)}
            for _ in range(count)
        ]
    )


def survey(index: int, spectrum: Spectrum, moves: dict[str, float]) -> dict[str, Any]:
    """`moves` are relative: of a sample's dilation, of all "distances", or of the prior of "h"."""
    rng, truth = np.random.default_rng([1, index]), spectrum.parameters
    universe, samples = Background(truth["Omega_m"], truth["h"]), {}
    for number, z in enumerate(SAMPLE_Z[: 1 + index % 3]):
        ratios = np.array(universe.distances(z)) / Fiducial(**FIDUCIALS["desi"]).distances(z)
        options = {"reconstruction": str(rng.choice(["none", "recsym", "recsym"]))}
        mock = Survey(
            observable=str(rng.choice(["xi", "xi", "pk"])),
            volume=rng.uniform(4, 15),
            z=z,
            q=UNIT * ratios[2] * (1 + moves.get(f"s{number}", 0)),
            alpha_ap=ratios[1] / ratios[0],
            s_range=(50, 150),
            k_range=(0.02, 0.3),
            seed=int(rng.integers(2**31)),
            **options,
        )
        samples[f"s{number}"] = options | {
            "data": make_mock(mock, spectrum).measurement,
            "z_eff": z,
        }
    rows = []
    for z in DISTANCE_Z:
        for name, distance in zip(("DM", "DH"), universe.distances(z), strict=False):
            true = float(distance * UNIT / spectrum.r_drag)
            value = true * (1 + moves.get("distances", 0) + DISTANCE_ERROR * rng.normal())
            rows.append([z, value, true * DISTANCE_ERROR, f"{name}_over_rs"])
    h = truth["h"] * (1 + moves.get("h", 0)) + H_ERROR * rng.normal()
    return {
        "theory": {"cobaya_bisq.BasisTheory": {"spectrum": "emulator", "fiducial": "desi"}},
        "likelihood": {
            "cobaya_bisq.JointLikelihood": {"samples": samples},
            "cobaya_bisq.DistanceLikelihood": {"data": rows},
        },
        "params": {"h": {"prior": {"dist": "norm", "loc": float(h), "scale": H_ERROR}}},
    }


def error_of_difference(result: Result, term: str) -> float:
    """From the term's own relative error, and the smaller one of the joint fit."""
    spec, draws = result.configuration, result.draws(2000)
    if term == "h":
        own, joint = H_ERROR / draws["h"].mean(), np.log(draws["h"]).std()
    elif term == "distances":
        (distances,) = spec.cosmology_terms.values()
        predictions = distances.predictions(spec.emulation(draws))
        own, joint = DISTANCE_ERROR / distances.size**0.5, np.log(predictions).mean(axis=1).std()
    else:
        free = spec.keeping_data(spectrum="free").posterior.part_of(term)
        peak, axis = free.peaks[0], [*free.priors.sampled].index(f"{term}_r_d")
        step = peak.covariance[axis] / peak.covariance[axis, axis] ** 0.5
        own = np.ptp(np.log(free.priors.at(np.array([peak.x, peak.x + step]))[f"{term}_r_d"]))
        joint = np.log(draws[f"{term}_r_d"]).std()
    return own**2 / np.sqrt(max(own**2 - joint**2, (0.3 * own) ** 2))


def verdicts(job: tuple[int, Spectrum]) -> tuple[str, list[str], list[str]]:
    """The term that is moved, and the names of the problems before and after."""
    index, spectrum = job
    rng = np.random.default_rng([2, index])
    term = ("s0", "distances", "h")[index // 3 % 3]
    sound = fit(survey(index, spectrum, {}), n_effective=500)
    move = SHIFT * rng.choice([-1, 1]) * error_of_difference(sound, term)
    moved = fit(survey(index, spectrum, {term: move}), n_effective=500)
    before, after = ([re.search(r"\[(\w+)\]$", p)[1] for p in r.problems] for r in (sound, moved))
    return term, before, after


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    universes = spectra(min(count, 50))
    jobs = [(index, universes[index % len(universes)]) for index in range(count)]
    found = dict(parallel_map(verdicts, jobs))
    for name, column in (("sound", 1), ("moved", 2)):
        flagged = {index: row[column] for index, row in found.items() if row[column]}
        names = Counter(problem for problems in flagged.values() for problem in {*problems})
        print(f"{name}: {len(flagged)} of {count} have a problem, {dict(names)}")
    print("sound surveys with a problem:", [index for index, row in found.items() if row[1]])
    for term in ("s0", "distances", "h"):
        rows = [bool(after) for moved, _, after in found.values() if moved == term]
        print(f"  {term} moved: {sum(rows)} of {len(rows)}")
