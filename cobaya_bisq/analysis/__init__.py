"""What a finished chain means: constraints, detection, goodness of fit, and calibration."""

BURN_IN = 0.2  # chains start at the peak, so little is needed
THRESHOLD = 3.0  # σ of a detection, which data without a feature pass 0.135% of the time
