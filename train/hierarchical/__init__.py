"""Trains the hierarchical model, one part after another."""
