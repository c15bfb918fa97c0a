"""Many runs as one study: comparisons, sweeps, and the experiments and claims of a paper."""
