"""What changes a sweep's course: requests, changed settings, and reasons to end early."""
