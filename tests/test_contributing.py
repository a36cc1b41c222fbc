"""The files that docs/contributing.md shows are all that a new observable and a new term need."""

import re
import shutil

from runs import REPOSITORY, shell

USE = """
import numpy as np
from cobaya import run
from cobaya_bisq import Chain, fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.report import write_report

mock = make_mock(Survey(ells=(0, 2, 4), s_range=(50, 150), volume=10, alpha_ap=1.04, noise=False))
m = mock.measurement
# 1, L2 and L4 at μ = 0 and at μ = 1.
mixing = np.kron([[1, -1 / 2, 3 / 8], [1, 1, 1]], np.eye(20))
np.savetxt("axes.txt", np.c_[m.edges, (mixing @ m.values).reshape(2, -1).T])
np.savetxt("covariance.txt", mixing @ m.covariance @ mixing.T)
theory = {"weights": "marginalised", "reconstruction": "reciso", "smoothing": 15}
axes = {"cobaya_bisq.AxesLikelihood": {"data": "axes.txt", "covariance": "covariance.txt"}}
sampler = {"cobaya_bisq.ImportanceSampler": {"n_effective": 500}}
info = {"theory": {"cobaya_bisq.BasisTheory": theory}, "likelihood": axes, "sampler": sampler}
run(info, output="axes")
chain = Chain("axes")
for name in ("r_d", "alpha_ap"):
    value = chain.summaries[""].constraints[name]
    assert abs(value.median - mock.truth[name]) < 0.5 * value.width < 0.01 * value.median, value
assert "r_lp" in write_report(chain)
assert fit(dataset="demo", s_range=[50, 150], n_effective=100, **theory).convergence.converged

rates = {"cobaya_bisq.HubbleLikelihood": {"z": [1e-6], "rate": [70], "error": [1.5]}}
run({"likelihood": rates, "params": {"Omega_m": 0.3}, "sampler": sampler}, output="rates")
h = Chain("rates").cosmology.constraints["h"]
assert abs(h.median - 0.7) < 0.002 and abs(h.width - 0.015) < 0.002, h
"""


def test_one_new_file_each(tmp_path):
    shutil.copytree(REPOSITORY / "cobaya_bisq", tmp_path / "cobaya_bisq")
    page = (REPOSITORY / "docs" / "contributing.md").read_text(encoding="utf-8")
    files = re.findall(r"^```python\n# (cobaya_bisq/\S+)\n(.*?)^```", page, re.S | re.M)
    assert len(files) == 2
    for path, text in files:
        (tmp_path / path).write_text(text, encoding="utf-8")
    (tmp_path / "use.py").write_text(USE, encoding="utf-8")
    shell("python use.py", tmp_path)
