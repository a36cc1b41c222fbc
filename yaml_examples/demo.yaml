# A shipped mock with known truth. Run: cobaya-run demo.yaml && bisq report chains/demo
theory:
  cobaya_bisq.BasisTheory:
    weights: marginalised
    reconstruction: reciso
    smoothing: 15
likelihood:
  cobaya_bisq.XiLikelihood:
    dataset: demo
    s_range: [50, 150]
    reduce: auto
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/demo
