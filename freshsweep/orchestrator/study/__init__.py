"""The driver's dealings with the study."""
