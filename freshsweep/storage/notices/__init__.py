"""What programs leave in a study for one another, each under an attribute of its own."""
