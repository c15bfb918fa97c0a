"""Value iteration, policy iteration and linear programming, under each objective."""
