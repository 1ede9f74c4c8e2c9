"""A trial that is a function: importing it, or finding it in a fork of the caller."""
