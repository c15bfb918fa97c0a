"""Tabular learners: one loop, fused with the model's step, whose parts are chosen by options."""
