"""The imaged region: its outline, its mesh and its pixel grid. Nothing here imports torch."""
