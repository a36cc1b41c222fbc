# The isotropic model of Paranjape & Sheth (arXiv:2410.21374): flat weights and one smearing length.
# Flat weights ring, so expect a far wider linear point than the default weight prior gives.
theory:
  cobaya_bisq.BasisTheory:
    model: paper
    basis: bao9
    weights: marginalised
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    ells: [0]
    s_range: [65, 120]
    broadband: []
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/paper_model
