"""Plots. They read results and nothing else, and import matplotlib only when called."""
