"""Inside a worker: what a trial left behind."""
