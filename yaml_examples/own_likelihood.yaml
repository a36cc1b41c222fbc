# A likelihood of your own, in own_likelihood.py. Run it from this folder.
theory:
  cobaya_bisq.BasisTheory:
    reconstruction: reciso
    smoothing: 15
    features: false  # they add 31 parameters, and the chain takes far longer
likelihood:
  own_likelihood.Wedges:
    python_path: .
sampler:
  mcmc:
    Rminus1_stop: 0.05
output: chains/own_likelihood
