"""Srinivasan et al.'s hierarchical model. Only the networks need PyTorch."""
