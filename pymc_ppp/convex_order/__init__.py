"""Bounds that follow from the convex order, on NumPy and SciPy alone."""
