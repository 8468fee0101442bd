"""Data, losses, training loops and scores. `data` and `scores` need no PyTorch."""
