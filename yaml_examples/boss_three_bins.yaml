# The three BOSS DR12 bins side by side, each with its own parameters: low_r_lp, ...
# The middle bin overlaps the other two, so they share no shape. Export with `--samples low high`.
# A data set brings its redshift, fiducial cosmology, reconstruction and number of mocks.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
likelihood:
  cobaya_bisq.XiLikelihood:
    s_range: [50, 150]
    samples:
      low: {dataset: boss_dr12_z038}
      mid: {dataset: boss_dr12_z051}
      high: {dataset: boss_dr12_z061}
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_three_bins
