"""Sending an objective to workers that cannot be forks of the caller of `optimize`."""
