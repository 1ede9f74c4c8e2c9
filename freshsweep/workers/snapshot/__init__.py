"""The snapshot: a fork of the program that has called `optimize`, and the parent of templates."""
