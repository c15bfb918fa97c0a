"""Independent tabular learners for a model with `agent` blocks, made of the single-agent learners' parts."""
