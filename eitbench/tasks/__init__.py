"""Definitions of tasks, datasets, setups and suites, and the catalog that loads them."""
