"""All that leans on JAX's internals: traces, their reuse, and the rewrites made in them."""
