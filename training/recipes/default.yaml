# The basis for fitting data. Its range holds a fit at any allowed dilation and smearing.
size: 48
r_range: [10, 300]
r_points: 581
r_power: 1.5
nnb: {width: 200, steps: 100}
prior_width: 1
emulator: {nnw: {width: 96, depth: 2, steps: 20000}}
cosmologies:
  vary: wide
  training: 300
  corners: 96
  basic: 0
  stringent: 0
  prior: training
  beyond:
    # Smooth changes of shape: free-streaming radiation, fluid radiation, and isocurvature.
    - block: smooth
      size: 90
      vary: &smooth
        Omega_m: [0.24, 0.41]
        h: [0.60, 0.75]
        n_s: [0.86, 1.06]
        omega_b: 20%
        N_eff: [1.5, 5]
        alpha_s: [-0.08, 0.08]
        step: [-0.25, 0.33]
        log10_k_step: [-1.5, -0.5]
        step_power: [1, 4]
        Omega_k: [-0.15, 0.15]
        w0: 30%
        m_nu: [0, 0.4]
    - block: smooth
      size: 110
      vary: {<<: *smooth, m_nu: 0, fluid_share: [0, 0.9]}
    - block: smooth
      size: 20
      vary: {<<: *smooth, m_nu: 0, Omega_k: 0, f_iso: [0, 1.5], n_iso: [1, 2.5]}
    # Oscillations in k and in ln k. What smearing hides of them must still widen the dip's error,
    # so they are hardly damped.
    - block: features
      size: 300
      vary:
        linear_amplitude: 0.02
        linear_frequency: [40, 180]
        linear_phase: [0, 6.2832]
        feature_damping: 1
    - block: features
      size: 300
      vary: {log_amplitude: 0.03, log_frequency: [3, 15], log_phase: [0, 6.2832], feature_damping: 1}
    # For the functions alone: the same over a wider range, and wave packets.
    - size: 300
      vary:
        linear_amplitude: 0.04
        linear_frequency: [20, 215]
        linear_phase: [0, 6.2832]
        feature_damping: [2, 4]
    - size: 200
      vary: {log_amplitude: 0.04, log_frequency: [2, 25], log_phase: [0, 6.2832]}
    - size: 100
      factor: 1 + 0.15 * exp(-0.5 * ((log10(k) - centre) / width) ** 2)
      vary: {factor.centre: [-1.7, -0.5], factor.width: [0.03, 0.2]}
