"""Figures for a two-column paper, each with its data, and tables. matplotlib is imported only to draw."""
