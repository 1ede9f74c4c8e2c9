"""A node's own copies of what it cannot see: the project, and its trials' folders."""
