"""The trials' working folder: what they rewrite there, and what they look for in vain."""
