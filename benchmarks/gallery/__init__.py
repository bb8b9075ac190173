"""Models as their users write them, each decided with default settings and checked by its own PPL.

`example` says what an entry holds, `numpyro_models` and `pymc_models` are the entries, and `trial`
measures one.
"""
