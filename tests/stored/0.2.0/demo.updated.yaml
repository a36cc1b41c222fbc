theory:
  cobaya_bisq.BasisTheory:
    model: anisotropic
    reconstruction: reciso
    smoothing: 15
    fiducial: boss
    z_eff: 0.6
    bias: null
    anisotropic_shift: true
    growth: false
    full_shape: null
    fingers_of_god: null
    desi_tracer: null
    basis: default
    spectrum: free
    sound_horizon: null
    weights: marginalised
    weight_prior: null
    features: true
    sample_features: true
    prefix: null
    samples: null
    shared_shape: false
    shared_geometry: null
    seed: 0
    stop_at_error: true
    checksums:
    - 22185da0ffe31afb612b873f5251eacdf7661fd6a4d3bfd39b558e0d2aefe47b
    record:
      format: 1
      settings:
      - 8bcdbc0aaa6a3056664c79f719280e14dfe30a1cc5470d9ac2640fc77dd83a93
      - '{"reconstruction":"reciso","smoothing":15.0,"fiducial":{"Omega_m":0.31,"h":0.676,"r_drag":147.78},"z_eff":0.6,"weights":"marginalised"}'
      files: []
      checksums: []
    speed: -1
    version: 0.2.0
    params:
      r_d:
        prior:
          min: 84.1
          max: 113.8
        latex: r_\mathrm{d}
      amplitude:
        prior:
          min: 0
          max: 200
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
      feature_amplitude:
        prior:
          dist: loguniform
          a: 0.02
          b: 3.0
          loc: 0
        latex: A_\mathrm{feat}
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
        min: 0
        max: 1
        latex: \mathrm{feature}
      has_zc:
        derived: true
        min: 0
        max: 1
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
      w_16:
        derived: true
        latex: w_{16}
      w_17:
        derived: true
        latex: w_{17}
      w_18:
        derived: true
        latex: w_{18}
      w_19:
        derived: true
        latex: w_{19}
      w_20:
        derived: true
        latex: w_{20}
      w_21:
        derived: true
        latex: w_{21}
      w_22:
        derived: true
        latex: w_{22}
      w_23:
        derived: true
        latex: w_{23}
      w_24:
        derived: true
        latex: w_{24}
      w_25:
        derived: true
        latex: w_{25}
      w_26:
        derived: true
        latex: w_{26}
      w_27:
        derived: true
        latex: w_{27}
      w_28:
        derived: true
        latex: w_{28}
      w_29:
        derived: true
        latex: w_{29}
      w_30:
        derived: true
        latex: w_{30}
      w_31:
        derived: true
        latex: w_{31}
      w_32:
        derived: true
        latex: w_{32}
      w_33:
        derived: true
        latex: w_{33}
      w_34:
        derived: true
        latex: w_{34}
      w_35:
        derived: true
        latex: w_{35}
      w_36:
        derived: true
        latex: w_{36}
      w_37:
        derived: true
        latex: w_{37}
      w_38:
        derived: true
        latex: w_{38}
      w_39:
        derived: true
        latex: w_{39}
      w_40:
        derived: true
        latex: w_{40}
      w_41:
        derived: true
        latex: w_{41}
      w_42:
        derived: true
        latex: w_{42}
      w_43:
        derived: true
        latex: w_{43}
      w_44:
        derived: true
        latex: w_{44}
      w_45:
        derived: true
        latex: w_{45}
      w_46:
        derived: true
        latex: w_{46}
      w_47:
        derived: true
        latex: w_{47}
    input_params:
    - r_d
    - amplitude
    - alpha_ap
    - beta
    - sigma_perp
    - sigma_par
    - feature_amplitude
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
    - w_16
    - w_17
    - w_18
    - w_19
    - w_20
    - w_21
    - w_22
    - w_23
    - w_24
    - w_25
    - w_26
    - w_27
    - w_28
    - w_29
    - w_30
    - w_31
    - w_32
    - w_33
    - w_34
    - w_35
    - w_36
    - w_37
    - w_38
    - w_39
    - w_40
    - w_41
    - w_42
    - w_43
    - w_44
    - w_45
    - w_46
    - w_47
likelihood:
  cobaya_bisq.XiLikelihood:
    data: null
    covariance: null
    dataset: demo
    ells: null
    s_range:
    - 50
    - 150
    rebin: null
    window: null
    window_bins: null
    window_ells: null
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
    version: 0.2.0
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
      max: 200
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
  feature_amplitude:
    prior:
      dist: loguniform
      a: 0.02
      b: 3.0
      loc: 0
    latex: A_\mathrm{feat}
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
    min: 0
    max: 1
    latex: \mathrm{feature}
  has_zc:
    derived: true
    min: 0
    max: 1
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
  w_16:
    derived: true
    latex: w_{16}
  w_17:
    derived: true
    latex: w_{17}
  w_18:
    derived: true
    latex: w_{18}
  w_19:
    derived: true
    latex: w_{19}
  w_20:
    derived: true
    latex: w_{20}
  w_21:
    derived: true
    latex: w_{21}
  w_22:
    derived: true
    latex: w_{22}
  w_23:
    derived: true
    latex: w_{23}
  w_24:
    derived: true
    latex: w_{24}
  w_25:
    derived: true
    latex: w_{25}
  w_26:
    derived: true
    latex: w_{26}
  w_27:
    derived: true
    latex: w_{27}
  w_28:
    derived: true
    latex: w_{28}
  w_29:
    derived: true
    latex: w_{29}
  w_30:
    derived: true
    latex: w_{30}
  w_31:
    derived: true
    latex: w_{31}
  w_32:
    derived: true
    latex: w_{32}
  w_33:
    derived: true
    latex: w_{33}
  w_34:
    derived: true
    latex: w_{34}
  w_35:
    derived: true
    latex: w_{35}
  w_36:
    derived: true
    latex: w_{36}
  w_37:
    derived: true
    latex: w_{37}
  w_38:
    derived: true
    latex: w_{38}
  w_39:
    derived: true
    latex: w_{39}
  w_40:
    derived: true
    latex: w_{40}
  w_41:
    derived: true
    latex: w_{41}
  w_42:
    derived: true
    latex: w_{42}
  w_43:
    derived: true
    latex: w_{43}
  w_44:
    derived: true
    latex: w_{44}
  w_45:
    derived: true
    latex: w_{45}
  w_46:
    derived: true
    latex: w_{46}
  w_47:
    derived: true
    latex: w_{47}
  chi2__BAO:
    latex: \chi^2_\mathrm{BAO}
    derived: true
sampler:
  cobaya_bisq.ImportanceSampler:
    n_effective: 100
    max_draws: null
    seed: null
    sampler_type: uncorrelated
    version: 0.2.0
    supports_periodic_params: false
output: demo
version: 3.6.2
