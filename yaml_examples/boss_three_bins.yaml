# The three BOSS DR12 bins as independent samples, each with its own parameters: low_r_lp, ...
# The middle bin overlaps the other two, so leave it out of a combined cosmological fit.
theory:
  low:
    class: cobaya_bisq.BasisTheory
    prefix: low
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.38
  mid:
    class: cobaya_bisq.BasisTheory
    prefix: mid
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.51
  high:
    class: cobaya_bisq.BasisTheory
    prefix: high
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.61
likelihood:
  low_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: low
    dataset: boss_dr12_z038
    s_range: [50, 150]
    n_mocks: 1000
  mid_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: mid
    dataset: boss_dr12_z051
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
output: chains/boss_three_bins
