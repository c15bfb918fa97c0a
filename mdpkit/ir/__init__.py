"""The typed model: inert sympy expressions, their domains and their meaning."""

from mdpkit.ir import functions, operators  # noqa: F401  # they fill the table of operations
