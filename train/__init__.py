"""Data, losses and training loops. Needs the `train` extra."""
