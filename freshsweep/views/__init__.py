"""What people and other programs read of a sweep. No view changes it."""
