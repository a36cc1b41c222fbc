# The demo mock under CAMB's own cosmology (the camb extra). Add CMB likelihoods, or a modified CAMB.
theory:
  camb:
    path: global
  cobaya_bisq.BasisTheory:
    spectrum: boltzmann
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.6
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
params:
  H0: {prior: [50, 90], ref: [66, 0.5], proposal: 1, latex: H_0}
  omch2: {prior: {dist: norm, loc: 0.12, scale: 0.001}, latex: '\omega_\mathrm{c}'}
  ombh2: 0.0224
  mnu: 0.06
  omegam: {latex: '\Omega_\mathrm{m}'}
sampler:
  mcmc: {Rminus1_stop: 0.05}
output: chains/with_camb
