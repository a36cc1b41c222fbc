# Paranjape & Sheth (arXiv:2410.21374): their data and network, and the best of fifteen seeds.
method: paper
size: 9
r_range: [30, 150]
r_points: 351
cosmologies:
  vary: two
  training: 127
  validation: 22
start: gaussian
nnb: {depth: 20, activations: [relu, relu, relu, tanh], learning_rate: 3.0e-6, standardise: false}
nnw: {depth: 6, activations: [tanh], learning_rate: 1.0e-5, standardise: true}
patience: 1000
search: {grid: {}, final_seeds: 15}
# For the authors' own protocol, which is far slower, drop these and set nnw.standardise to false.
annealing: {epochs: 7000, learning_rate: 3.0e-3}
max_epochs: 7000
