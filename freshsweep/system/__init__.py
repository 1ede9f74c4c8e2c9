"""The machine: its processes, memory, GPUs and files."""
