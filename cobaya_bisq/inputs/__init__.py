"""From a Cobaya input to a posterior, without building a Cobaya model."""
