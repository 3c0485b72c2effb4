"""The checks: one family a file, what they are made of, and their registry."""
