"""Solvers that compute images from validated difference data."""
