"""Building blocks of methods without a network: weighted least squares, solvers and tuning."""
