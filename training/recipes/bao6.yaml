# The smallest basis that beats the nine published functions.
size: 6
r_range: [30, 150]
cosmologies:
  vary: seven
  stringent: 0  # the basic sample varies all seven already; `bisq validate` draws the 250
