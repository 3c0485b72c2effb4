"""Refitting a model to reference data sets. Some files import PyMC, so load them when called."""
