# The two BOSS DR12 bins that do not overlap. Like any samples, they share one shape
# of the linear correlation function.
# A data set brings its redshift, fiducial cosmology, reconstruction and number of mocks.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    samples:
      low:
      high:
likelihood:
  low_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: low
    dataset: boss_dr12_z038
    s_range: [50, 150]
  high_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: high
    dataset: boss_dr12_z061
    s_range: [50, 150]
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_shared_shape
