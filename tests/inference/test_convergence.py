"""A chain that has not converged says which criterion it has failed."""

import re
import shutil

import numpy as np
import pytest
import yaml

from cobaya_bisq import Chain
from cobaya_bisq.inference.convergence import ImportanceConvergence


@pytest.mark.parametrize(
    ("state", "target", "failure"),
    [
        ({"converged": False}, 0.03, "`mcmc` has not finished.*`Rminus1_cl_stop`"),
        ({"mpi_size": 4}, 0.03, "only 1 of its 4 chains are there"),
        ({}, 1e-5, "R−1 has not reached its target"),
    ],
)
def test_a_markov_chain(state, target, failure, demo_chain, in_tmp):
    shutil.copytree(demo_chain.parent, in_tmp, dirs_exist_ok=True)
    checkpoint, settings = in_tmp / "demo.checkpoint", in_tmp / "demo.updated.yaml"
    stored = yaml.safe_load(checkpoint.read_text())["sampler"]["mcmc"]
    checkpoint.write_text(yaml.dump({"sampler": {"mcmc": stored | state}}))
    settings.write_text(settings.read_text().replace("_stop: 0.03", f"_stop: {target:f}"))
    convergence = Chain("demo").convergence
    assert not convergence.converged
    assert convergence.r_minus_1 < 0.036
    (named,) = convergence.failures
    assert re.search(failure, named)
    assert f"NOT CONVERGED: {named}; R−1 = " in str(convergence)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("shape", "target", "verdict"),
    [
        (0.1, 1000, "Converged: "),
        (0.1, 10**5, "NOT CONVERGED: there are too few effective samples; "),
        (1.0, 2, "NOT CONVERGED: a few weights dominate; "),
    ],
)
def test_weighted_samples(shape, target, verdict):
    weights = np.linspace(0, 1, 5001)[1:] ** -shape  # the quantiles of a Pareto distribution
    assert str(ImportanceConvergence.of({"weight": weights}, [], target)).startswith(verdict)
