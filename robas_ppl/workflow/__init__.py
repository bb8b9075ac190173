"""The public verbs. They connect the layers."""
