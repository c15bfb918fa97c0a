"""Hands a model to other libraries: Gymnasium, and tables in their file formats."""
