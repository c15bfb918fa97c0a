"""Checks a parsed model (names, types, who may read what) and lowers it to the typed model."""
