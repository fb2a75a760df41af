"""File input and output: arrays, delimited text, atomic writes and workspace paths."""
