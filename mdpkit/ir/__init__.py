"""The typed model: inert sympy expressions, their domains and their meaning."""
