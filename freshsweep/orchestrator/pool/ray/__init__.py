"""Supervisors as Ray actors. The only code that imports Ray."""
