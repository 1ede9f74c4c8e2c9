"""Reads a config from a file, from overrides or from Python values."""
