"""Produces phantoms and masks from the arrays and functions that a user's task file names."""
