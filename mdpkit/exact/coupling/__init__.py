"""Weakly coupled models: parts that are tied only by bounds on sums of their actions."""
