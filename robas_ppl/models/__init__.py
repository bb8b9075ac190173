"""From a user's NumPyro or PyMC model to a differentiable JAX simulator."""
