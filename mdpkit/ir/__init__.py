"""The typed model: inert sympy expressions, their domains and their meaning."""

from mdpkit.ir import complex_numbers, functions, operators, routines  # noqa: F401  # they fill the tables of records
