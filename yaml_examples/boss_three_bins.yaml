# The three BOSS DR12 bins as independent samples, each with its own parameters: low_r_lp, ...
# The middle bin overlaps the other two, so export with `--samples low high`.
# A data set brings its redshift, fiducial cosmology, reconstruction and number of mocks.
theory:
  low:
    class: cobaya_bisq.BasisTheory
    prefix: low
    weights: marginalised
  mid:
    class: cobaya_bisq.BasisTheory
    prefix: mid
    weights: marginalised
  high:
    class: cobaya_bisq.BasisTheory
    prefix: high
    weights: marginalised
likelihood:
  low_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: low
    dataset: boss_dr12_z038
    s_range: [50, 150]
  mid_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: mid
    dataset: boss_dr12_z051
    s_range: [50, 150]
  high_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: high
    dataset: boss_dr12_z061
    s_range: [50, 150]
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_three_bins
