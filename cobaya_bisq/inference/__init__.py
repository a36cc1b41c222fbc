"""Parameters, marginalisation, sampling and compression. Nothing here knows of Cobaya."""
