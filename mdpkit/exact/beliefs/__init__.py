"""Finite models with hidden state: their beliefs, and bounds on their optimum."""
