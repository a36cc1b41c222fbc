# Ω_m and h with the linear point as the ruler, from `bisq export --ruler linear_point` of BOSS.
# The emulator finds it in each cosmology's spectrum. With camb or classy under `theory`, they do.
likelihood:
  cobaya_bisq.DistanceLikelihood:
    measurements_file: data/boss.lp.mean.txt
    cov_file: data/boss.lp.cov.txt
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/linear_point_ruler
