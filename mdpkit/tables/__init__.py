"""The explicit form of a finite model: its probabilities and expected payoffs, as sparse or factored tables."""
