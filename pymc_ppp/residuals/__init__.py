"""Where residuals come from: one source a file, and their registry."""
