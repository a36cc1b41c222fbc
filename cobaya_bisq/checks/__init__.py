"""Whether a fit finds the feature, fits its data and is free of its priors; what may be quoted."""

BURN_IN = 0.2  # Markov chains start at the peak, so little is needed
THRESHOLD = 3.0  # σ of a detection, which data without a feature pass 0.135% of the time
# In σ. DESI finds up to 4.2 against ΛCDM (arXiv:2503.14738), which is science and must be quoted.
MOST_TENSION = 4.3
# What a user may allow by name. docs/problems.md explains each.
PROBLEMS = (
    *("unconverged", "unverified", "wrong_settings", "units", "bad_fit", "no_detection"),
    *("no_linear_point", "prior_edge", "narrow_prior", "overlap", "tension", "separate_shapes"),
    "coarse_model",
)
