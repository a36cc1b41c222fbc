# BOSS DR12 at z = 0.61 (Ross et al. 2017, arXiv:1607.03145).
# Fetch the data once: cobaya-install boss_dr12.yaml --packages-path packages
# A data set brings its redshift, fiducial cosmology, reconstruction and number of mocks.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: boss_dr12_z061
    ells: [0, 2]
    s_range: [50, 150]
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_dr12
