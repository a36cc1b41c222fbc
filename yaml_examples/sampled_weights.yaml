# The weights as sampled parameters, which any likelihood can use. No covmat is needed.
theory:
  cobaya_bisq.BasisTheory:
    weights: sampled
    reconstruction: reciso
    smoothing: 15
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
sampler:
  mcmc:
output: chains/sampled_weights
