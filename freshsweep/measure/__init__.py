"""Inside a worker: a trial's memory, and where its peak went."""
