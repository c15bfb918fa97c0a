"""Prints expression graphs as NumPy code over a batch, and as numba code for one environment."""
