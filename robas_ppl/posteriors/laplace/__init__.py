"""The Gaussian at the posterior's mode, weighted to the posterior.

- `mode`: Newton's method.
- `posterior`: the weights, their check, and the `Laplace` setting.
- `trimmed`: the same without the rows that are errors, for the default.
"""
