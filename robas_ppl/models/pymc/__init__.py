"""PyMC models. Nothing here is imported until one is met."""
