"""`track`: one run for each trial in MLflow, W&B or TensorBoard."""
