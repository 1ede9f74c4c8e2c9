"""`confirm`: the best trials again on the same new seeds, and what that shows."""
