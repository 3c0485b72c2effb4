"""The law of the data given the parameters, from PyMC, Bambi or SciPy."""
