"""Shows a model as mathematics, and does calculus on it."""
