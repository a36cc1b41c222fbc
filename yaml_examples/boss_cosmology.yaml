# Ω_m and h from the two independent BOSS bins, in about two seconds and with no Boltzmann code.
# omega_b has the prior of nucleosynthesis, which turns the sound horizon into a length in Mpc.
# First, once: cobaya-install boss_cosmology.yaml --packages-path packages
theory:
  cobaya_bisq.BasisTheory:
    spectrum: emulator
    weights: marginalised
    samples: {low: , high: }
likelihood:
  low_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: low
    dataset: boss_dr12_z038
    s_range: [50, 150]
  high_xi:
    class: cobaya_bisq.XiLikelihood
    prefix: high
    dataset: boss_dr12_z061
    s_range: [50, 150]
params:
  omega_b: {prior: {dist: norm, loc: 0.02218, scale: 0.00055}}  # the default
sampler:
  cobaya_bisq.ImportanceSampler:
output: chains/boss_cosmology
