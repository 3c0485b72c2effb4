"""The residuals of a hierarchical model's levels."""
