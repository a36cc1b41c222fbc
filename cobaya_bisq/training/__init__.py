"""Offline training: ground truth from CLASS, the BiSequential network and its validation."""
