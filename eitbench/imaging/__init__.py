"""Reconstruction of a user's own recordings.

`readers` parse files into a `Recording`, `model` predicts its readings, `quality` validates them,
and `inversion` computes the images. `reconstruct` is the entry point.
"""
