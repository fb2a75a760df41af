"""Fitting, prediction and model files. Every call of a method goes through this package."""
