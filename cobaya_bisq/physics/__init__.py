"""From the weights to P(k, μ) and its multipoles. Functions take batches and hold no state."""
