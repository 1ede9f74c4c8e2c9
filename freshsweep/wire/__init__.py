"""How the processes of a sweep talk, and what they say."""
