"""Exact algorithms on tables. Each returns a policy with a proven bound on its value and on the optimum."""
