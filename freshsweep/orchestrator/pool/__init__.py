"""Where the driver gets its supervisors."""
