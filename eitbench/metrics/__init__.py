"""The metrics: their formulas, and the table that declares them."""
