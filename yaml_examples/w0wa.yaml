# Dark energy with w(a) = w0 + wa (1 − a), from the distances of a mock survey with five redshifts.
# Its truth is w0 = −1, wa = 0, Ω_m = 0.3153 and h = 0.6737.
likelihood:
  cobaya_bisq.DistanceLikelihood:
    measurements_file: data/mock.bao.mean.txt
    cov_file: data/mock.bao.cov.txt
params:
  w0: {prior: [-3, 1]}
  wa: {prior: [-5, 3]}
  omega_b: {prior: {dist: norm, loc: 0.02237, scale: 0.00015}}
prior:
  # About what the CMB knows, whatever the late universe does.
  matter_density: "lambda Omega_m, h: -0.5 * ((Omega_m * h**2 - 0.1431) / 0.0012) ** 2"
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/w0wa
