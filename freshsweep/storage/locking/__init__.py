"""Keeping a second driver out of a study, on each kind of storage."""
