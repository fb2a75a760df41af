"""Readers of the measured datasets. Each module here has a definition in `tasks/measured/`."""
