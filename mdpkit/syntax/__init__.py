"""From a model's text to a tree whose nodes keep their place in the file."""
