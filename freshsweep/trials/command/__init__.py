"""A trial that is a command or a script."""
