"""The template, and the workers that are forked from it."""
