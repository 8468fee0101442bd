"""Trains the hierarchical model, in the stages that docs/hierarchical.md describes."""
