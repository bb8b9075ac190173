"""Ambiguity sets. Each turns scenarios and a loss into a `Program`."""
