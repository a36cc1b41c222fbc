theory:
  cobaya_bisq.BasisTheory:
    model: anisotropic
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.6
    bias: null
    basis: default
    weights: sampled
    weight_prior: null
    prefix: null
    samples: null
    shared_shape: false
    seed: 0
    stop_at_error: true
    checksums:
    - 1f28b1a20ce373305898a590ef14fcb17c4871f1d31329021017be48dceb08da
    record:
      format: 1
      settings:
      - 8bcdbc0aaa6a3056664c79f719280e14dfe30a1cc5470d9ac2640fc77dd83a93
      - '{"reconstruction":"reciso","smoothing":15.0,"fiducial":{"Omega_m":0.31,"h":0.676,"r_drag":147.78},"z_eff":0.6}'
      files: []
      checksums: []
    speed: -1
    version: 0.1.0
    params:
      r_d:
        prior:
          min: 84.1
          max: 113.8
        latex: r_\mathrm{d}
      amplitude:
        prior:
          min: 0
          max: 12
        latex: A
      alpha_ap:
        prior:
          min: 0.7
          max: 1.3
        latex: \alpha_\mathrm{AP}
      beta:
        prior:
          dist: truncnorm
          loc: 0.4
          scale: 0.3
          a: -1.3333333333333335
          b: .inf
        latex: \beta
      sigma_perp:
        prior:
          dist: truncnorm
          loc: 3
          scale: 1
          a: -3.0
          b: .inf
        latex: \sigma_\perp
      sigma_par:
        prior:
          dist: truncnorm
          loc: 5
          scale: 2
          a: -2.5
          b: .inf
        latex: \sigma_\parallel
      mode_0:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{0}
      mode_1:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{1}
      mode_2:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{2}
      mode_3:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{3}
      mode_4:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{4}
      mode_5:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{5}
      mode_6:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{6}
      mode_7:
        prior:
          dist: norm
          loc: 0
          scale: 1
        latex: u_{7}
      r_lp:
        derived: true
        latex: r_\mathrm{LP}
      r_peak:
        derived: true
        latex: r_\mathrm{peak}
      r_dip:
        derived: true
        latex: r_\mathrm{dip}
      r_infl:
        derived: true
        latex: r_\mathrm{infl}
      r_zc:
        derived: true
        latex: r_\mathrm{zc}
      has_feature:
        derived: true
        latex: \mathrm{feature}
      has_zc:
        derived: true
        latex: \mathrm{crossing}
      DV_over_rlp:
        derived: true
        latex: D_V/r_\mathrm{LP}
      alpha_iso:
        derived: true
        latex: \alpha_\mathrm{iso}
      DV_over_rd:
        derived: true
        latex: D_V/r_\mathrm{d}
      alpha_par:
        derived: true
        latex: \alpha_\parallel
      alpha_perp:
        derived: true
        latex: \alpha_\perp
      DM_over_rd:
        derived: true
        latex: D_M/r_\mathrm{d}
      DH_over_rd:
        derived: true
        latex: D_H/r_\mathrm{d}
      w_0:
        derived: true
        latex: w_{0}
      w_1:
        derived: true
        latex: w_{1}
      w_2:
        derived: true
        latex: w_{2}
      w_3:
        derived: true
        latex: w_{3}
      w_4:
        derived: true
        latex: w_{4}
      w_5:
        derived: true
        latex: w_{5}
      w_6:
        derived: true
        latex: w_{6}
      w_7:
        derived: true
        latex: w_{7}
      w_8:
        derived: true
        latex: w_{8}
      w_9:
        derived: true
        latex: w_{9}
      w_10:
        derived: true
        latex: w_{10}
      w_11:
        derived: true
        latex: w_{11}
      w_12:
        derived: true
        latex: w_{12}
      w_13:
        derived: true
        latex: w_{13}
      w_14:
        derived: true
        latex: w_{14}
      w_15:
        derived: true
        latex: w_{15}
    input_params:
    - r_d
    - amplitude
    - alpha_ap
    - beta
    - sigma_perp
    - sigma_par
    - mode_0
    - mode_1
    - mode_2
    - mode_3
    - mode_4
    - mode_5
    - mode_6
    - mode_7
    output_params:
    - r_lp
    - r_peak
    - r_dip
    - r_infl
    - r_zc
    - has_feature
    - has_zc
    - DV_over_rlp
    - alpha_iso
    - DV_over_rd
    - alpha_par
    - alpha_perp
    - DM_over_rd
    - DH_over_rd
    - w_0
    - w_1
    - w_2
    - w_3
    - w_4
    - w_5
    - w_6
    - w_7
    - w_8
    - w_9
    - w_10
    - w_11
    - w_12
    - w_13
    - w_14
    - w_15
likelihood:
  cobaya_bisq.XiLikelihood:
    data: null
    covariance: null
    dataset: demo
    ells: null
    s_range:
    - 50
    - 150
    units: null
    h: null
    s_edges: null
    columns: null
    data_ells: null
    data_key: null
    data_row: null
    check_errors: true
    covariance_scale: 1.0
    covariance_kind: null
    covariance_key: null
    covariance_columns: null
    covariance_ells: null
    covariance_s_range: null
    covariance_order: null
    prefix: null
    broadband:
    - 0
    - -1
    - -2
    n_mocks: null
    reduce: null
    stop_at_error: true
    checksums:
    - 921d20564f49f55767492b7cb5ec6e783192bc76ff337e50e7ce51f7b22989c3
    - 0e752a565fc5ad3ee807a69a4d66a00120ffd82e22a33210edbfb466efcc7ab7
    type: BAO
    speed: -1
    version: 0.1.0
    input_params: []
    output_params: []
params:
  r_d:
    prior:
      min: 84.1
      max: 113.8
    latex: r_\mathrm{d}
  amplitude:
    prior:
      min: 0
      max: 12
    latex: A
  alpha_ap:
    prior:
      min: 0.7
      max: 1.3
    latex: \alpha_\mathrm{AP}
  beta:
    prior:
      dist: truncnorm
      loc: 0.4
      scale: 0.3
      a: -1.3333333333333335
      b: .inf
    latex: \beta
  sigma_perp:
    prior:
      dist: truncnorm
      loc: 3
      scale: 1
      a: -3.0
      b: .inf
    latex: \sigma_\perp
  sigma_par:
    prior:
      dist: truncnorm
      loc: 5
      scale: 2
      a: -2.5
      b: .inf
    latex: \sigma_\parallel
  mode_0:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{0}
  mode_1:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{1}
  mode_2:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{2}
  mode_3:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{3}
  mode_4:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{4}
  mode_5:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{5}
  mode_6:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{6}
  mode_7:
    prior:
      dist: norm
      loc: 0
      scale: 1
    latex: u_{7}
  r_lp:
    derived: true
    latex: r_\mathrm{LP}
  r_peak:
    derived: true
    latex: r_\mathrm{peak}
  r_dip:
    derived: true
    latex: r_\mathrm{dip}
  r_infl:
    derived: true
    latex: r_\mathrm{infl}
  r_zc:
    derived: true
    latex: r_\mathrm{zc}
  has_feature:
    derived: true
    latex: \mathrm{feature}
  has_zc:
    derived: true
    latex: \mathrm{crossing}
  DV_over_rlp:
    derived: true
    latex: D_V/r_\mathrm{LP}
  alpha_iso:
    derived: true
    latex: \alpha_\mathrm{iso}
  DV_over_rd:
    derived: true
    latex: D_V/r_\mathrm{d}
  alpha_par:
    derived: true
    latex: \alpha_\parallel
  alpha_perp:
    derived: true
    latex: \alpha_\perp
  DM_over_rd:
    derived: true
    latex: D_M/r_\mathrm{d}
  DH_over_rd:
    derived: true
    latex: D_H/r_\mathrm{d}
  w_0:
    derived: true
    latex: w_{0}
  w_1:
    derived: true
    latex: w_{1}
  w_2:
    derived: true
    latex: w_{2}
  w_3:
    derived: true
    latex: w_{3}
  w_4:
    derived: true
    latex: w_{4}
  w_5:
    derived: true
    latex: w_{5}
  w_6:
    derived: true
    latex: w_{6}
  w_7:
    derived: true
    latex: w_{7}
  w_8:
    derived: true
    latex: w_{8}
  w_9:
    derived: true
    latex: w_{9}
  w_10:
    derived: true
    latex: w_{10}
  w_11:
    derived: true
    latex: w_{11}
  w_12:
    derived: true
    latex: w_{12}
  w_13:
    derived: true
    latex: w_{13}
  w_14:
    derived: true
    latex: w_{14}
  w_15:
    derived: true
    latex: w_{15}
  chi2__BAO:
    latex: \chi^2_\mathrm{BAO}
    derived: true
sampler:
  mcmc:
    sampler_type: mcmc
    supports_periodic_params: true
    burn_in: 0
    max_tries: 40d
    covmat: null
    covmat_params: null
    proposal_scale: 2.4
    output_every: 60s
    learn_every: 40d
    temperature: 1
    learn_proposal: true
    learn_proposal_Rminus1_max: 2.0
    learn_proposal_Rminus1_max_early: 30.0
    learn_proposal_Rminus1_min: 0.0
    max_samples: 130
    Rminus1_stop: 0.01
    Rminus1_cl_stop: 0.2
    Rminus1_cl_level: 0.95
    Rminus1_single_split: 4
    measure_speeds: true
    oversample_power: 0.4
    oversample_thin: true
    drag: false
    blocking:
    - - 1
      - - r_d
        - amplitude
        - alpha_ap
        - beta
        - sigma_perp
        - sigma_par
        - mode_0
        - mode_1
        - mode_2
        - mode_3
        - mode_4
        - mode_5
        - mode_6
        - mode_7
    callback_function: null
    callback_every: null
    seed: 1
    check_every: null
    oversample: null
    drag_limits: null
    fallback_covmat_scale: 4
    version: 3.6.2
output: sampled
version: 3.6.2
