"""Scheduling of steps, and their execution in the calling process or on Ray."""
