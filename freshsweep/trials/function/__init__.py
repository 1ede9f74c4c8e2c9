"""A trial that is a function: importing it, or sending it from the caller."""
