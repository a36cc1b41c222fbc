# A theorist's P(k), with an oscillation of 3% in ln k, against the demo mock, which has none.
# The result holds distances, and a Δχ² and Bayes factor against the reference and the free shape.
theory:
  cobaya_bisq.BasisTheory:
    spectrum: data/feature_pk.txt   # its header states its sound horizon
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.6
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/own_template
