"""Public building blocks for method authors, with and without a network."""
