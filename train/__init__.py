"""Losses, training loops and recipes."""
