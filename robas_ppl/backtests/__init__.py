"""Methods scored on held-out rows."""
