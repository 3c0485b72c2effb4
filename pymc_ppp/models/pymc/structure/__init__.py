"""What a PyMC graph shows of the design: predictors, groupings, levels and priors."""
