# The data of the paper's Appendix A, seven parameters on the short range, with its protocol.
# For its two-parameter set on this range: vary: two, training: 127, validation: 22.
method: paper
size: 9
r_range: [55, 125]
r_points: 201
cosmologies:
  vary: seven
  training: 300
  validation: 50
start: gaussian
nnb: {standardise: false}
nnw: {standardise: true} # the authors leave θ raw, but our A_s is about 2e-9
