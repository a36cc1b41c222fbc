# Ω_m and H_0 r_d from exported distances, with CLASS (the train extra). First:
#   cobaya-run boss_shared_shape.yaml && bisq export chains/boss_shared_shape
# Cobaya also wants its own BAO data installed, once: cobaya-install bao.generic
theory:
  classy:
    path: global
    extra_args: {N_ncdm: 0}
likelihood:
  bao.generic:
    path: chains
    measurements_file: boss_shared_shape.bao.mean.txt
    cov_file: boss_shared_shape.bao.cov.txt
params:
  Omega_m:
    prior: [0.1, 0.7]
    ref: [0.31, 0.02]
    proposal: 0.03
    latex: \Omega_\mathrm{m}
  H0_rd:  # in km/s
    prior: [8000, 12000]
    ref: [10000, 100]
    proposal: 150
    drop: true
    latex: H_0 r_\mathrm{d}
  # BAO alone measure only the product, so H0 is arbitrary and the sound horizon is free.
  H0: 68
  rdrag: "lambda H0_rd, H0: H0_rd / H0"
sampler:
  mcmc:
    Rminus1_stop: 0.02
output: chains/cosmology_from_distances
