# BOSS DR12 at z = 0.61 (Ross et al. 2017, arXiv:1607.03145).
# Fetch the data once: cobaya-install boss_dr12.yaml --packages-path packages
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.61
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: boss_dr12_z061
    ells: [0, 2]
    s_range: [50, 150]
    n_mocks: 1000
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_dr12
