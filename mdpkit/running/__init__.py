"""Runs a solver or a policy, under one seed or several, and scores it."""
