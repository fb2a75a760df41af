"""Discovery, configuration and import of methods."""
