"""Families and their combinators, in NumPy."""
