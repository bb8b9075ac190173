"""A first-stage decision with recourse in each scenario."""
