"""The finite element solver, its derivatives and the measurement setups."""
