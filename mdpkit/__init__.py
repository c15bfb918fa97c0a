"""A modelling language and solver framework for Markov decision processes."""
