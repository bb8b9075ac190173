"""MCMC without the rows that the rest of the data contradict.

Read `posterior`, then `short_runs`, which find those rows; `leave_one_out` scores the rows for
them, and `sampler` is NUTS on one compiled function.
"""
