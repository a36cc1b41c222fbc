"""The BAO model and its likelihood, in NumPy and SciPy. Nothing here knows of Cobaya."""
