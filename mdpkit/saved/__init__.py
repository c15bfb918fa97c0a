"""Saved runs: folders of JSON, text and plain arrays, which every later release can open."""
