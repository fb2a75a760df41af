"""Groups results into rows, and ranks the rows by paired tests."""
