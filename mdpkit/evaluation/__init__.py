"""Scores a policy: exactly where the model is finite, else by simulation."""
