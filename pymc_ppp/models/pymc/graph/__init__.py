"""Cutting, rewriting and evaluating PyTensor graphs."""
