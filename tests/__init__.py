"""A regular package, so that benchmarks import it even where another `tests` is installed."""
