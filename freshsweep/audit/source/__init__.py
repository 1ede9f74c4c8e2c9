"""What code names, and so which state of a library it can touch."""
