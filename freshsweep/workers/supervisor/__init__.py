"""The supervisor's process. It never imports torch."""
