"""Trials' folders and logs on their way between the sweep's folder and a node."""
