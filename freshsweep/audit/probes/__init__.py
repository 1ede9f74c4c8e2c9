"""One probe for each kind of state that a trial can leave behind."""
