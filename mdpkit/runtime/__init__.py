"""Runs a model on batches of environments: the simulator, joint actions, table keys and policies."""
