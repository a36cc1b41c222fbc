import re
import shlex

import numpy as np

from cobaya_bisq import Basis
from cobaya_bisq.cli import main
from cobaya_bisq.training.ground_truth import compute_spectra


def test_the_commands_of_the_manual_make_a_basis_from_class(
    repository, tmp_path, monkeypatch, capsys
):
    manual = (repository / "docs" / "training.md").read_text()
    blocks = dict(re.findall(r"```(yaml|sh)\n(.*?)```", manual, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.yaml").write_text(blocks["yaml"])
    for line in blocks["sh"].splitlines():
        assert main([*shlex.split(line, comments=True)[1:], "--workers", "1"]) == 0, line

    printed = capsys.readouterr().out
    for row in ("elementary", "NNw", "basic", "stringent", "+ m_nu", "+ alpha_s", "monomials"):
        assert re.search(rf"^{re.escape(row)} +\d+ +\d", printed, re.MULTILINE), row
    assert "from cutting r to [30, 150]" in printed
    assert (tmp_path / "tiny_validation.png").stat().st_size > 20_000

    basis = Basis.load("tiny.npz")
    precision = basis.recipe["cosmologies"]["precision"]
    [unseen] = compute_spectra([{"Omega_m": 0.31, "h": 0.68}], precision=precision)
    truth = basis.r**2 * unseen.xi(basis.r)
    predicted = basis.r**2 * basis.predict(basis.r, Omega_m=0.31, h=0.68)
    assert np.abs(predicted - truth).max() < 0.01 * truth.max()
    assert abs(basis.scales(basis.prior.mean).linear_point - 92.9) < 0.3
