"""From a theory's options to named parameters, their priors, and the physics that they set."""
