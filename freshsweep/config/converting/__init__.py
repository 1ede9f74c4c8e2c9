"""Translates the sweep files of W&B and Hydra into a config."""
