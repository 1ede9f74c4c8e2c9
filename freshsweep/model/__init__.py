"""The values that every process shares: records, paths, seeds and units."""
