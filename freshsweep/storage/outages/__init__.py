"""A database that is away or silent: telling so, waiting, and replacing its connections."""
