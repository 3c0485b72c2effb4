"""Nulls, densities and volumes, for invariant p-values."""
