"""The entry point of `python -m eitbench`."""

from eitbench.cli import main

main()
