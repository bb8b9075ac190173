"""MCMC without the rows that the rest of the data contradict.

Read `posterior`, then `trimming`, which is the method; `tails` judges the rows for it, `density`
is the model as flat vectors, and `sampler` is NUTS on one compiled function.
"""
