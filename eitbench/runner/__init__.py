"""Plans a request as a graph of steps, and executes the graph."""
