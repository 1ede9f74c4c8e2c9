"""Sending the project to the nodes that cannot see it."""
