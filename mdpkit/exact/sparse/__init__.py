"""Sparse tables of the states that can be reached, and linear algebra on them."""
