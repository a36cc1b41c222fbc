"""Thin adapters to Cobaya: a theory, a likelihood and a sampler."""
