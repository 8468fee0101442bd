"""Loading a model, and writing reports with it."""
