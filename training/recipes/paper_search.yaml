# The paper's search, on a grid about its final choice. This is a job for a cluster.
method: paper
r_range: [30, 150]
cosmologies:
  vary: two
  training: 127
  validation: 22
start: gaussian
nnb: {standardise: false}
nnw: {standardise: false}
search:
  grid:
    size: [7, 9, 11]
    nnb.depth: [12, 20]
    nnb.activations: [[tanh], [relu, relu, relu, tanh], [relu, relu, relu, relu, tanh]]
    nnb.learning_rate: [3.0e-6, 3.0e-5]
    nnw.depth: [3, 6]
    nnw.learning_rate: [1.0e-5, 1.0e-4]
  # A candidate passes if 4 of 5 seeds reach σ ≤ 5% and one reaches σ < 1%.
  seeds: 5
  consistent_seeds: 4
  consistent_sigma: 0.05
  best_sigma: 0.01
  final_seeds: 15
