"""The `mutation` finding: a parameter that a population changed, and a checkpoint put back."""
