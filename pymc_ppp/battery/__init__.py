"""Running checks: which ones, their p-values, and the findings in order."""
