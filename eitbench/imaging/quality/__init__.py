"""Validation of a recording: fault detection, noise estimation and the quality report."""
