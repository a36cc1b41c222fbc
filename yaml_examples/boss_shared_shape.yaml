# The two BOSS DR12 bins that do not overlap, with one shape of the linear correlation function.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    shared_shape: true
    samples:
      low: {z_eff: 0.38}
      high: {z_eff: 0.61}
likelihood:
  low_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: low
    dataset: boss_dr12_z038
    s_range: [50, 150]
    n_mocks: 1000
  high_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: high
    dataset: boss_dr12_z061
    s_range: [50, 150]
    n_mocks: 1000
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_shared_shape
