"""From a finite model to its optimum, with a proven bound."""
