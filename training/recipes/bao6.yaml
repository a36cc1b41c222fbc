# The smallest basis that beats the nine published functions.
size: 6
r_range: [30, 150]
cosmologies:
  vary: seven
