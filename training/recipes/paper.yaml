# The paper's data, in which only Omega_m and h vary, with the fast method.
size: 9
r_range: [30, 150]
cosmologies:
  vary: two
  training: 127
  validation: 22
