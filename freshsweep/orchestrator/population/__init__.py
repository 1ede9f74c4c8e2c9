"""`population`: which member goes on next, from which trial, and with which parameters."""
