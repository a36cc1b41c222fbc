# DESI's baseline, a template fit, on the demo mock. Without weight_prior the shape is free.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    weight_prior: 0
    desi_tracer: LRG
    reconstruction: reciso  # DESI's own data are recsym, and need no smoothing
    smoothing: 15
    fiducial: desi
    z_eff: 0.6
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
    broadband: desi
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/desi_baseline
