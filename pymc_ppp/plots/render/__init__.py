"""What the figures share: selection, panels, axes, text and the backends."""
