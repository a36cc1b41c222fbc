# Nine functions on the paper's range, from all seven of its parameters.
size: 9
r_range: [30, 150]
r_power: 1.5
cosmologies:
  vary: seven
