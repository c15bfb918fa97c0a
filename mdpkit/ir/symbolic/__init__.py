"""Nodes as formulas in sympy's own classes, for printing and for calculus."""
