"""The one loop over draws, what it runs on, and its averaging."""
