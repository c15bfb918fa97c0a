"""Expectations over a step's draws, by variable elimination and quadrature."""
