"""Scores written reports against true ones, without PyTorch."""
