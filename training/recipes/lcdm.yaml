# For fits that keep to ΛCDM-like shapes. Its range holds a fit at any allowed dilation and smearing.
size: 16
r_range: [10, 300]
r_power: 1.5
worst_case: [[10, 300], [15, 220], [30, 150]]
cosmologies:
  vary: wide
  training: 300
  corners: 96
  basic: 100
  prior: training
nnb: {width: 96}
