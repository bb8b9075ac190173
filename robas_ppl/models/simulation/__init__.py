"""A model with independent rows as a compiled, differentiable simulator."""
