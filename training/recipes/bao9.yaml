# Nine functions on the paper's range, from all seven of its parameters.
size: 9
r_range: [30, 150]
r_power: 2
cosmologies:
  vary: seven
  corners: 16  # where NNw would otherwise extrapolate
  stringent: 0  # the basic sample varies all seven already; `bisq validate` draws the 250
