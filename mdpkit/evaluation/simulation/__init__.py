"""A policy's value by simulation, with an interval that also covers what the simulation did not meet."""
