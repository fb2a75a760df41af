"""Turns a request into a graph of steps, without running any of them."""
