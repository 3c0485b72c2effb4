"""What residuals are compared with: covariates, groupings, time and space. Never the response."""
