"""What the figures share: panels, axes, text and the backends."""
