"""Which of Python's objects changed, and what the new ones hold."""
