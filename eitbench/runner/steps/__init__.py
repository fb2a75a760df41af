"""The types of step, the events that they emit, and the cache of their outputs."""
