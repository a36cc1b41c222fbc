"""Writes the files in this folder. It needs the BOSS data sets that cobaya-install fetches."""

from pathlib import Path

import numpy as np

from cobaya_bisq import fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import fiducial_spectrum

HERE = Path(__file__).parent

boss = [fit(dataset=f"boss_dr12_{z}", s_range=[50, 150], name=z) for z in ("z038", "z061")]
export(boss, HERE / "boss.bao", force=True)
export(boss, HERE / "boss.lp", force=True, ruler="linear_point")

spectrum = fiducial_spectrum()
truth = {"Omega_m": 0.3153, "h": 0.6737, "r_drag": spectrum.r_drag / 0.6737}
mocks = [
    fit(
        data=make_mock(Survey(z=z, volume=volume, bias=1.4 + z, seed=seed)).measurement,
        reconstruction="reciso",
        smoothing=15,
        fiducial=truth,
        z_eff=z,
        name=f"z{z}",
    )
    for seed, (z, volume) in enumerate([(0.3, 3), (0.5, 6), (0.8, 12), (1.1, 16), (1.5, 20)])
]
export(mocks, HERE / "mock.bao", force=True)

k = np.geomspace(1e-3, 2, 400)
power = spectrum.power_at(k) * (1 + 0.03 * np.sin(10 * np.log(k / 0.05)))
header = f"r_drag = {spectrum.r_drag:.3f}\nk[h/Mpc] P[(Mpc/h)^3]"
np.savetxt(HERE / "feature_pk.txt", np.c_[k, power], "%.6e", header=header)
