"""The checks that need a whole model, and what `check` reports."""
