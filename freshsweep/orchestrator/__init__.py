"""The driver: it holds the study, and takes each trial through its life."""
