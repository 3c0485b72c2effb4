"""From a random variable's graph to a law."""
