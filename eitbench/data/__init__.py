"""Samples of a task: phantoms, simulated or measured readings, masks and noise."""
