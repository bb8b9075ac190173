"""The public verbs, which only connect the other layers."""
