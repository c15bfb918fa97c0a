"""The constants of models/eh_link.mdp, for the hand-written baselines."""

import numpy as np

DISCOUNT, ARRIVAL = 0.99, 0.6
MOVE = ((-1, 0.2), (0, 0.6), (1, 0.2))
HARVEST = ((0, 0.3), (1, 0.4), (2, 0.3))
SUCCESS = 1 - np.exp(-np.outer([0.2, 0.5, 1.0, 2.0], range(4)))  # by channel level and energy spent
