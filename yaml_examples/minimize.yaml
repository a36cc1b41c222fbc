# The best fit. The weights and scales that it reports are their conditional means.
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
sampler:
  minimize:
    override_bobyqa: {rhoend: 0.001}
output: chains/minimize
