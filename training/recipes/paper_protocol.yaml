# Paranjape & Sheth (arXiv:2410.21374): their data, architecture and protocol, cut off in time.
method: paper
size: 9
r_range: [30, 150]
r_points: 351
cosmologies:
  vary: two
  training: 127
  validation: 22
nnb: {depth: 20, activations: [relu, relu, relu, relu, tanh], learning_rate: 3.0e-6}
nnw: {depth: 6, activations: [tanh], learning_rate: 1.0e-5}
patience: 1000
max_minutes: 20
