"""A model with its settings, fitted and calibrated; and that fit as a result, or as a file."""
