# Ω_m and H_0 r_d from BOSS's exported distances, with CAMB (the camb extra). Nothing is downloaded.
theory:
  camb:
    path: global
likelihood:
  cobaya_bisq.DistanceLikelihood:
    measurements_file: data/boss.bao.mean.txt
    cov_file: data/boss.bao.cov.txt
params:
  H0: {prior: [50, 95], ref: [73, 0.5], proposal: 1, latex: H_0}
  omch2: {prior: [0.04, 0.45], ref: [0.18, 0.005], proposal: 0.01, latex: '\omega_\mathrm{c}'}
  ombh2: 0.0222
  omegam: {latex: '\Omega_\mathrm{m}'}
  rdrag: {latex: 'r_\mathrm{drag}'}
  H0_rd: {derived: "lambda H0, rdrag: H0 * rdrag", latex: 'H_0 r_\mathrm{d}'}
sampler:
  mcmc: {Rminus1_stop: 0.05}
output: chains/cosmology_from_distances
