"""The sweep's folder, and the files that trials write, keep or look for in vain."""
