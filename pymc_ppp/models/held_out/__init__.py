"""A model's likelihoods on rows that it was not fitted to."""
