"""Measurements with a known truth, from whole spectra and never from the fit's own operators."""
