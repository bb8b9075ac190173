"""Decisions that are inputs of the model, and so change the outcome."""
