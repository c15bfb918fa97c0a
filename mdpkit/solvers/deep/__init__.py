"""Deep Q-learning. Training needs torch; the options, the inputs and the trained policies need only NumPy."""
